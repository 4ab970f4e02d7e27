"""GRPO teaches a language model to stay on the topic that it is given.

After "Topic: river. The", a completion scores 1 if its first few tokens have the word "river"
once, and two other words. The model is tested on topics that it never trained on.
KerasHub loads the model. Its release 0.32 cannot load GPT-2 with a later Keras or tokenizers:

pip install "keras-hub~=0.32.0" "keras<3.16" "tokenizers<1" huggingface-hub safetensors
"""

import argparse
import os
import re
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import keras_hub
import numpy as np
import tensorflow as tf

import rlops

NOUNS = """
    river house garden market bridge forest castle island kitchen window village mountain horse
    train church school library storm ocean desert valley tower street beach lake farm road ship
    table chair door wall book song movie game car city park field museum hotel office station
    airport factory hospital theater camera phone clock mirror lamp piano guitar bicycle truck boat
    dog cat bird fish tree flower moon sun sky cloud rain snow wind fire cave hill bread cake soup
    coffee apple doctor teacher king queen soldier farmer painting letter map coat hat shoe box key
    knife bottle engine
"""
THINGS = NOUNS.split()
HELD_OUT, TRAINING = THINGS[::3], THINGS[1::3] + THINGS[2::3]
PROMPT = "Topic: {}. The"
LENGTH = 10  # Tokens of a prompt and its completion together.
PROMPTS, GROUP, MINIBATCHES, LEARNING_RATE = 4, 8, 2, 5e-5
LOSSES = {
    "grpo": rlops.grpo_loss,
    "gspo": rlops.gspo_loss,
    "gmpo": rlops.gmpo_loss,
    "cispo": rlops.cispo_loss,
    "sapo": rlops.sapo_loss,
}


class Samples(NamedTuple):
    """`[B, LENGTH]` tokens, which of the last T the model wrote, and `[B]` texts and rewards."""

    tokens: np.ndarray
    written: np.ndarray
    completions: list[str]
    rewards: np.ndarray


def reward(thing: str, completion: str) -> float:
    words = re.findall(r"[a-z]+", completion.lower())
    return float(words.count(thing) == 1 and len(set(words)) >= 3)


class Policy:
    def __init__(self, model: str, loss: Callable[..., rlops.LossOutput], seed: int) -> None:
        preset = model if os.path.isdir(model) else f"hf://{model}"
        self.tokenizer = keras_hub.tokenizers.GPT2Tokenizer.from_preset(preset)
        self.backbone = keras_hub.models.GPT2Backbone.from_preset(preset)
        # The table of tokens is half of the weights, and a step is far cheaper without it.
        self.backbone.token_embedding.trainable = False
        self.sampler = keras_hub.models.GPT2CausalLM(self.backbone)
        self.sampler.compile(sampler=keras_hub.samplers.RandomSampler(seed=seed))
        self.prompts = {x: self.tokenizer(PROMPT.format(x)) for x in THINGS}
        self.start = min(map(len, self.prompts.values()))  # No completion begins before this.
        self.loss = loss
        self.optimizer = keras.optimizers.Adam(LEARNING_RATE, global_clipnorm=1.0)
        self.optimizer.build(self.backbone.trainable_variables)

    def sample(self, things: Sequence[str]) -> Samples:
        """Completes one prompt for each thing, up to the first full stop."""
        tokens = np.zeros([len(things), LENGTH], np.int32)
        in_prompt = np.zeros(tokens.shape, bool)
        for row, prompt in enumerate(self.prompts[x] for x in things):
            tokens[row, : len(prompt)], in_prompt[row, : len(prompt)] = prompt, True
        stops = self.tokenizer.token_to_id("."), self.tokenizer.end_token_id
        out = self.sampler.generate(
            {"token_ids": tokens, "padding_mask": in_prompt}, stop_token_ids=stops
        )
        tokens, written = out["token_ids"], out["padding_mask"] & ~in_prompt
        completions = self.tokenizer.detokenize(
            [row[used].tolist() for row, used in zip(tokens, written, strict=True)]
        )
        rewards = np.float32(list(map(reward, things, completions)))
        return Samples(tokens, written[:, self.start :], completions, rewards)

    @tf.function
    def log_probs(self, tokens: tf.Tensor, written: tf.Tensor) -> tf.Tensor:
        """`[T, B]`, with time first. The state after each token predicts the next one."""
        inputs = tokens[:, :-1]
        hidden = self.backbone({"token_ids": inputs, "padding_mask": tf.ones_like(inputs)})
        table = tf.stop_gradient(self.backbone.token_embedding.embeddings)
        log_probs, _ = rlops.linear_token_log_probs(
            hidden[:, self.start - 1 :], table, tokens[:, self.start :], mask=written
        )
        return tf.transpose(log_probs)

    @tf.function
    def update(
        self, tokens: tf.Tensor, written: tf.Tensor, old_log_probs: tf.Tensor, advantages: tf.Tensor
    ) -> None:
        with tf.GradientTape() as tape:
            log_probs = self.log_probs(tokens, written)
            losses, _ = self.loss(log_probs, old_log_probs, advantages, mask=tf.transpose(written))
            loss = tf.reduce_mean(losses)
        variables = self.backbone.trainable_variables
        self.optimizer.apply(tape.gradient(loss, variables), variables)

    def learn(self, samples: Samples) -> None:
        """Only the first update is on policy. The losses differ in how they treat the others."""
        advantages = rlops.group_relative_advantages(samples.rewards.reshape(PROMPTS, GROUP))
        fields = samples.tokens, samples.written, np.ravel(advantages)
        parts = list(zip(*(np.split(field, MINIBATCHES) for field in fields), strict=True))
        # A group whose rewards are all the same teaches nothing.
        parts = [part for part in parts if part[-1].any()]
        old_log_probs = [self.log_probs(tokens, written) for tokens, written, _ in parts]
        for (tokens, written, advantages), old in zip(parts, old_log_probs, strict=True):
            self.update(tokens, written, old, advantages)


def evaluate(policy: Policy, when: str) -> float:
    rounds = [policy.sample(HELD_OUT) for _ in range(4)]
    mean = float(np.mean([samples.rewards for samples in rounds]))
    print(f"{when}: mean reward {mean:.2f} on {len(HELD_OUT)} held-out prompts, such as")
    for thing, completion in zip(HELD_OUT[:4], rounds[0].completions, strict=False):
        print(f"  {PROMPT.format(thing) + completion!r}", flush=True)
    return mean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "--model",
        default="distilbert/distilgpt2",
        help="a GPT-2 model's Hugging Face name or folder",
    )
    parser.add_argument("--loss", default="grpo", type=str.lower, choices=LOSSES)
    parser.add_argument(
        "--precision",
        default="float32",
        choices=["float32", "mixed_bfloat16"],
        help="Keras's dtype policy",
    )
    parser.add_argument("--steps", default=100, type=int, help="the most batches to sample")
    parser.add_argument("--seed", default=0, type=int)
    args = parser.parse_args()
    keras.utils.set_random_seed(args.seed)
    keras.config.set_dtype_policy(args.precision)
    rng, start = np.random.default_rng(args.seed), time.monotonic()

    policy = Policy(args.model, LOSSES[args.loss], args.seed)
    evaluate(policy, "Before")
    history = []
    for step in range(1, args.steps + 1):
        things = rng.choice(TRAINING, PROMPTS, replace=False).repeat(GROUP).tolist()
        samples = policy.sample(things)
        history.append(samples.rewards.mean())
        print(
            f"Step {step}, {time.monotonic() - start:.0f} s: reward {history[-1]:.2f}", flush=True
        )
        if step >= 3 and np.mean(history[-3:]) > 0.92:
            break
        policy.learn(samples)
    if evaluate(policy, "After") <= 0.8:
        raise SystemExit("The model has not learned the rule.")


if __name__ == "__main__":
    main()
