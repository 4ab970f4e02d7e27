# Each target makes the environment it needs in .venv. `make VENV=/some/env TARGET` uses an existing
# one as it is. Scratch output goes to out/: a folder named build would collide with the file BUILD
# on a disk that ignores case.

PYTHON ?= python3
SEED ?= 0
PYTHONS ?= 3.10 3.14
TENSORFLOWS ?= 2.16 2.17 2.18 2.19 2.20 2.21 2.22
VENV ?= .venv
RLAX_VENV ?= .venv-rlax
PEERS_VENV ?= .venv-peers
LM_VENV ?= .venv-lm
SCORES_VENV ?= .venv-scores
TRAIN_PEERS_VENV ?= .venv-train-peers
TOOLS ?= .venv-tools
CUDA ?= .venv-cuda
PY = $(VENV)/bin/python
export TF_CPP_MIN_LOG_LEVEL ?= 2

# `target: $(call needs,agents test)` installs those extras first, unless VENV was given.
needs = $(if $(filter file,$(origin VENV)),$(addprefix $(VENV)/.has-,$(1)))
# Runs a program of the environment, even one that starts others by name.
in_venv = PATH="$(abspath $(VENV))/bin:$$PATH"
# rlax needs Python 3.11, and JAX has no wheel for Intel Macs. Elsewhere its comparisons are skipped.
rlax_probe = import platform as p, sys; \
  print(sys.version_info >= (3, 11) and (p.system(), p.machine()) != ("Darwin", "x86_64") or "")
rlax_installs := $(shell $(PYTHON) -c '$(rlax_probe)')
rlax_venv = $(if $(rlax_installs)$(filter-out .venv-rlax,$(RLAX_VENV)),$(RLAX_VENV))
needs_rlax = $(filter .venv-rlax/.ready,$(rlax_venv)/.ready)
rlax_python = $(if $(rlax_venv),$(abspath $(rlax_venv))/bin/python)
# Bazel and actionlint are not on PyPI. They come from conda-forge, unless you set these two.
needs_tools = $(if $(filter file,$(origin BAZEL)),$(filter .venv-tools/.ready,$(TOOLS)/.ready))
export BAZEL ?= env JAVA_HOME=$(abspath $(TOOLS))/lib/jvm $(abspath $(TOOLS))/bin/bazel
export ACTIONLINT ?= $(abspath $(TOOLS))/bin/actionlint
# So does an nvcc for TensorFlow's CUDA 12, unless you set NVCC.
needs_nvcc = $(if $(NVCC),,$(filter .venv-cuda/.ready,$(CUDA)/.ready))
with_nvcc = NVCC="$(or $(NVCC),$(abspath $(CUDA))/bin/nvcc)"

.DELETE_ON_ERROR:
.NOTPARALLEL:
.PHONY: test-deep mutate snapshot
.PHONY: example-hindsight example-search check-replay
.PHONY: example-offline example-mpo example-language-model check-peers
.PHONY: sanitize fuzz stress bench bench-actors bench-train scores
.PHONY: help demo learn learn-tasks check-resume bench-replay native test lint wheels check-install check-wheels clean
.PHONY: check-pythons check-tensorflows constraints cuda check-cuda test-cuda docs

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-23s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

.venv/.has-%: pyproject.toml constraints/rlops.txt
	PYTHON="$(PYTHON)" tools/make_env.sh .venv -c constraints/rlops.txt -e ".[$*]"
	@touch $@

# rlax brings tfp-nightly, which would overwrite TensorFlow Probability.
.venv-rlax/.ready: constraints/rlax.txt
	PYTHON="$(PYTHON)" tools/make_env.sh .venv-rlax -c constraints/rlax.txt -r constraints/rlax.in
	@touch $@

.venv-peers/.ready: constraints/peers.txt
	PYTHON="$(PYTHON)" tools/make_env.sh .venv-peers -c constraints/peers.txt -r constraints/peers.in
	@touch $@

# KerasHub needs an older Keras than the other targets use.
.venv-lm/.ready: constraints/language-model.txt
	PYTHON="$(PYTHON)" tools/make_env.sh .venv-lm -c constraints/language-model.txt \
	  -r constraints/language-model.in -e .
	@touch $@

# MuJoCo, Box2D and MinAtar, which is under the GPL.
.venv-scores/.ready: constraints/scores.txt
	PYTHON="$(PYTHON)" tools/make_env.sh .venv-scores -c constraints/scores.txt \
	  -r constraints/scores.in -e ".[atari]"
	@touch $@

.venv-train-peers/.ready: constraints/train-peers.txt
	PYTHON="$(PYTHON)" tools/make_env.sh .venv-train-peers -c constraints/train-peers.txt \
	  -r constraints/train-peers.in
	@touch $@

.venv-tools/.ready:
	micromamba create --quiet --yes -p $(abspath .venv-tools) -c conda-forge bazel=7.7.1 actionlint
	@touch $@

.venv-cuda/.ready:
	micromamba create --quiet --yes -p $(abspath .venv-cuda) -c conda-forge \
	  cuda-nvcc-impl=12.9 cuda-cudart-static=12.9 cuda-cuobjdump=12.9
	@touch $@

# One file serves every Python and system. Pins that still fit are kept, unless ARGS says otherwise.
pin = $(in_venv) uv pip compile --quiet --universal --no-annotate $(ARGS) \
  --custom-compile-command "make constraints"

constraints: ## Pin what the targets install, after a change of requirements; ARGS=--upgrade
	$(if $(filter file,$(origin VENV)),PYTHON="$(PYTHON)" tools/make_env.sh .venv -c constraints/rlops.txt uv)
	@# TensorFlow's wheel for Python 3.14 asks for another h5py than its other wheels, and uv reads only one.
	$(pin) --python-version 3.10 --no-emit-package h5py --all-extras pyproject.toml constraints/rlops.in -o constraints/rlops.txt
	@# Old nightlies are removed from PyPI, so a pin on one would stop working.
	$(pin) --python-version 3.11 --no-emit-package tfp-nightly constraints/rlax.in -o constraints/rlax.txt
	$(pin) --python-version 3.11 constraints/peers.in -o constraints/peers.txt
	$(pin) --python-version 3.11 pyproject.toml constraints/language-model.in -o constraints/language-model.txt
	$(pin) --python-version 3.11 --extra atari pyproject.toml constraints/scores.in -o constraints/scores.txt
	$(pin) --python-version 3.11 --no-emit-package tfp-nightly constraints/train-peers.in -o constraints/train-peers.txt

native: ## Build the CPU library in place; needs only a C++ compiler
	$(PYTHON) tools/native.py

demo: $(call needs,agents) native ## Train C51 on CartPole; SEED=0
	$(PY) -m rlops.cli train --agent c51 --env CartPole-v1 --seed $(SEED) \
	  --out out/demo-$(SEED) --overwrite

learn: $(call needs,agents data ray) native ## Train every agent on three seeds, and check what it learned
	$(PY) examples/dqn.py
	$(PY) -m benchmarks.learn
	$(PY) -m benchmarks.learn --other-units
	$(PY) -m benchmarks.learn --in-graph
	$(PY) -m benchmarks.learn --actors 4
	$(PY) -m benchmarks.regulator
	$(PY) -m benchmarks.offline

example-offline: $(call needs,agents) ## Learn Pendulum from a mediocre policy's data, by IQL and TD3+BC; SEED=0
	$(PY) examples/offline_pendulum.py --seed $(SEED)

example-mpo: $(call needs,agents) ## Learn Pendulum by MPO; SEED=0
	$(PY) examples/mpo_pendulum.py --seed $(SEED)

example-search: $(call needs,agents) native ## Learn tic-tac-toe by AlphaZero and CartPole by MuZero; SEED=0
	$(PY) examples/alphazero_tic_tac_toe.py --seed $(SEED)
	$(PY) examples/muzero_cartpole.py --seed $(SEED)

example-language-model: $(filter .venv-lm/.ready,$(LM_VENV)/.ready) native ## Train distilgpt2 by GRPO; SEED=0, ARGS="--loss gspo"
	$(LM_VENV)/bin/python examples/grpo_language_model.py --seed $(SEED) $(ARGS)

check-peers: $(call needs,test) $(filter .venv-peers/.ready,$(PEERS_VENV)/.ready) native ## Compare the losses with TRL's and TorchRL's
	RLOPS_PEERS_PYTHON="$(abspath $(PEERS_VENV))/bin/python" $(PY) -m pytest -m slow tests/parity/test_torch_peers.py $(ARGS)

learn-tasks: $(call needs,agents atari) native ## Train with masks on Taxi, with memory on CartPole, and on Pong; SEED=0
	$(PY) -m benchmarks.tasks masks --seed $(SEED)
	$(PY) -m benchmarks.tasks memory --seed $(SEED)
	$(PY) -m benchmarks.tasks atari --seed $(SEED)

check-resume: $(call needs,test) native ## Run the agents' long tests, which kill and resume runs and export every agent
	$(PY) -m pytest tests/agents -m slow

example-hindsight: $(call needs,agents) native ## Solve bit-flipping by DQN with hindsight, and fail without; SEED=0
	$(PY) examples/bit_flipping.py --seed $(SEED)

check-replay: $(call needs,test) native ## Run four writers and two readers on one replay buffer for a million steps
	$(PY) -m pytest tests/replay -m slow

needs_peers = $(filter .venv-train-peers/.ready,$(TRAIN_PEERS_VENV)/.ready)

bench-replay: $(call needs,bench-replay) $(needs_peers) native ## Time replay beside cpprb and flashbax, and measure its memory and files; needs x86-64 Linux
	$(PY) -m benchmarks.replay $(ARGS)
	$(PY) -m benchmarks.tensor_replay $(TRAIN_PEERS_VENV)/bin/python

test: $(call needs,test) $(needs_rlax) native ## Run the tests; ARGS= goes to pytest
	RLOPS_RLAX_PYTHON="$(rlax_python)" $(in_venv) python -m pytest -n 2 $(ARGS)

test-deep: $(call needs,test) native ## Run the property, transformation and mode tests on every function; DEPTH=10
	RLOPS_TEST_DEPTH=$(or $(DEPTH),10) $(PY) -m pytest -n 2 -m "" tests/properties tests/integration \
	  tests/conformance/test_modes.py tests/native/test_dynamic_sizes.py $(ARGS)

mutate: $(call needs,test) native ## Put classic faults into a copy of the source, and see the tests catch them
	$(PY) -m tests.mutation.run $(ARGS)

snapshot: $(call needs,test) native ## Add new public names to the snapshot that keeps them from changing
	$(PY) -m tests.compatibility.snapshot

sanitize: ## Test the kernels under the address, undefined-behaviour and thread sanitizers
	$(PYTHON) -m tools.sanitize

fuzz: ## Fuzz the kernels; needs clang; FUZZ_SECONDS=600
	$(PYTHON) -m tools.sanitize --fuzz $(or $(FUZZ_SECONDS),600)

stress: $(call needs,test) native ## Check memory over 100,000 calls, and 2^31 elements; needs 9 GB
	$(PY) -m pytest tests/native -m slow

bench: $(call needs,test) $(needs_rlax) native ## Time rlops beside trfl, rlax, mctx and formulas typed by hand
	RLOPS_RLAX_PYTHON="$(rlax_python)" $(PY) -m benchmarks.search
	RLOPS_RLAX_PYTHON="$(rlax_python)" $(PY) -m benchmarks.compare $(ARGS)

bench-actors: $(call needs,ray) native ## Time actors on Ray, and train over failing hosts; those need Linux and root
	$(PY) -m benchmarks.actors.speed
	$(PY) -m benchmarks.actors.hosts

needs_scores = $(filter .venv-scores/.ready,$(SCORES_VENV)/.ready)

bench-train: $(needs_scores) $(needs_peers) native ## Time training beside Stable-Baselines3, SBX and rejax
	$(SCORES_VENV)/bin/python -m benchmarks.training.speed $(TRAIN_PEERS_VENV)/bin/python $(ARGS)

scores: $(needs_scores) native ## Train the presets to their published scores; skips the runs that are done
	$(SCORES_VENV)/bin/python -m benchmarks.training.scores $(ARGS)

docs: $(call needs,docs) ## Build the manual into out/site; any warning fails
	RLOPS_BACKEND=graph NO_MKDOCS_2_WARNING=1 $(in_venv) python -m mkdocs build

sources = $(shell git ls-files --cached --others --exclude-standard $(1))

lint: $(call needs,dev) ## Check style, types and the order of imports
	$(in_venv) ruff format --check .
	$(in_venv) ruff check .
	$(in_venv) mypy
	$(in_venv) lint-imports --cache-dir out/import-linter
	$(in_venv) clang-format --dry-run --Werror $(call sources,'*.cc' '*.h' '*.cu' '*.cuh')
	$(in_venv) shellcheck .ci/run $(call sources,'*.sh')

wheels: $(call needs,dev) $(needs_nvcc) ## Build the sdist and the wheels into dist/; WHEELS= picks some
	$(with_nvcc) $(PY) -m tools.wheels $(WHEELS)

check_packaging = RLOPS_RLAX_PYTHON="$(rlax_python)" $(in_venv) python -m pytest tests/packaging \
  -n 2 --dist loadgroup

check-install: $(call needs,dev) $(needs_tools) ## Install by Bazel and from git, and test each
	$(check_packaging) -m "slow and not release" --durations=10 $(ARGS)

# `$(call check_each,script,versions)` runs two at a time, and all pack the library built in place.
check_each = sdist=$$($(PY) -m tools.wheels sdist) && echo $(2) | $(in_venv) \
  RLOPS_PREBUILT="$(abspath rlops/_core/librlops_cpu.so)" xargs -n 1 -P 2 $(1) "$$sdist"

check-pythons: $(call needs,dev) native ## Install with pip and no pins on the oldest and newest Python, and run kernels; PYTHONS=
	$(call check_each,tools/check_python.sh,$(PYTHONS))

check-tensorflows: $(call needs,dev) native ## Run kernels beside each minor release of TensorFlow; TENSORFLOWS=
	$(call check_each,tools/check_tensorflow.sh,$(TENSORFLOWS))

check-wheels: $(call needs,dev) $(needs_tools) $(needs_rlax) $(needs_nvcc) ## Build dist/, and run every packaging check
	$(with_nvcc) $(check_packaging) -m slow --durations=10 $(ARGS)

cuda: $(call needs,test) $(needs_nvcc) native ## Build the CUDA library in place, for VENV's TensorFlow
	$(with_nvcc) $(PY) -m tools.nvcc

check-cuda: $(call needs,test) $(needs_tools) $(needs_nvcc) native ## With no GPU: build and load the CUDA library, and emulate its kernels
	$(with_nvcc) $(PY) -m pytest tests/cuda -m slow -n 2 --dist loadfile $(ARGS)

test-cuda: ## On a GPU: compare CUDA with CPU, sanitize and time; needs nvcc but no TensorFlow
	$(PYTHON) -m tools.nvcc --gpu-test
	out/gpu_test compare
	out/gpu_test huge
	for tool in memcheck racecheck initcheck synccheck; do \
	  compute-sanitizer --tool $$tool --error-exitcode 1 out/gpu_test quick || exit; \
	done
	out/gpu_test time

clean: ## Remove what was built, but not the environments
	rm -rf out dist rlops/_core/librlops_* rlops/_core/native_*.txt
