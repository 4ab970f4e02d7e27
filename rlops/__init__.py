"""Reinforcement-learning building blocks for TensorFlow.

Time comes first: `[T, B]`, `[T, B, A]`. A name that ends in `_tm1` belongs to time t−1, before the
transition, and one in `_t` to time t, after it. `pcont_t` and `pcontinues` are the discount, 0
where the episode terminated. A loss returns `LossOutput(loss, extra)`, not reduced over the batch.
"""

import importlib as _importlib
import typing as _typing

from rlops import compat as compat
from rlops._core.checking.strictness import strict
from rlops._core.native.choice import backend
from rlops._core.native.loader import VERSION as _VERSION
from rlops._core.native.loader import build_info
from rlops.action_value_ops import (
    DoubleQExtra,
    QExtra,
    double_qlearning,
    persistent_qlearning,
    qlambda,
    qlearning,
    qv_learning,
    sarsa,
    sarsa_lambda,
    sarse,
)
from rlops.base_ops import (
    LossOutput,
    assert_arg_bounded,
    assert_rank_and_shape_compatibility,
    best_effort_shape,
    wrap_rank_shape_assert,
)
from rlops.batches.masks import (
    masked_logits,
    masked_mean,
    normalize_advantages,
    padding_mask,
    weighted_mean,
)
from rlops.batches.moments import Moments, standardize, update_moments
from rlops.batches.pop_art import (
    PopArtOutput,
    PopArtState,
    art,
    normalize,
    pop,
    unnormalize,
    unnormalize_linear,
)
from rlops.batches.subsequences import extract_subsequences, sample_start_indices
from rlops.clipping_ops import clip_gradient, huber_loss
from rlops.continuous_retrace_ops import (
    QTraceReturns,
    retrace_from_action_log_probs,
    retrace_from_importance_weights,
)
from rlops.discrete_policy_gradient_ops import (
    DiscretePolicyEntropyExtra,
    SequenceAdvantageActorCriticExtra,
    discrete_policy_entropy_loss,
    discrete_policy_gradient,
    discrete_policy_gradient_loss,
    sequence_advantage_actor_critic_loss,
)
from rlops.dist_value_ops import (
    CategoricalExtra,
    categorical_dist_double_qlearning,
    categorical_dist_qlearning,
    categorical_dist_td_learning,
)
from rlops.distribution_ops import (
    SquashedGaussianSample,
    categorical_cross_entropy,
    categorical_entropy,
    categorical_importance_sampling_ratios,
    categorical_kl_divergence,
    factorised_kl_gaussian,
    gaussian_entropy,
    gaussian_log_prob,
    l2_project,
    multivariate_normal_kl_divergence,
    squashed_gaussian_log_prob,
    squashed_gaussian_sample,
)
from rlops.dpg_ops import DPGExtra, DPGLossExtra, dpg, dpg_loss, dpg_qlearning
from rlops.indexing_ops import batched_index
from rlops.language.advantages import (
    group_relative_advantages,
    leave_one_out_advantages,
    reinforce_plus_plus_advantages,
    token_advantages,
    truncated_importance_weights,
)
from rlops.language.grpo import GRPOExtra, cispo_loss, gmpo_loss, grpo_loss, gspo_loss, sapo_loss
from rlops.language.kl import TokenRewards, kl_estimate, kl_penalized_rewards
from rlops.language.log_probs import TokenLogProbs, linear_token_log_probs, token_log_probs
from rlops.language.preferences import (
    KTOExtra,
    ORPOExtra,
    PreferenceExtra,
    bradley_terry_loss,
    dpo_loss,
    ipo_loss,
    kto_loss,
    orpo_loss,
    simpo_loss,
)
from rlops.offline.evaluation import ValueEstimate, doubly_robust_value, importance_sampling_value
from rlops.offline.imitation import (
    DiscriminatorExtra,
    TD3BCExtra,
    awac_weights,
    crr_weights,
    gail_discriminator_loss,
    gail_rewards,
    td3_bc_actor_loss,
)
from rlops.offline.losses import (
    CQLExtra,
    IQLActorExtra,
    continuous_cql_loss,
    cql_loss,
    expectile_loss,
    iql_actor_loss,
    iql_critic_loss,
    iql_value_loss,
)
from rlops.periodic_ops import periodically
from rlops.pixel_control_ops import PixelControlExtra, pixel_control_loss, pixel_control_rewards
from rlops.planning.sampling import Plan, cross_entropy_method, mppi
from rlops.planning.search import (
    RecurrentFnOutput,
    RootFnOutput,
    SearchOutput,
    gumbel_muzero_policy,
    muzero_policy,
)
from rlops.planning.trees import SearchTree, subtree
from rlops.planning.world_models import (
    BalancedKLExtra,
    PercentileScale,
    balanced_kl_loss,
    percentile_scale,
    straight_through_sample,
    unimix_logits,
)
from rlops.policy.distillation import (
    DistillationExtra,
    PolicyTarget,
    SampledDistillationExtra,
    constant_policy_targets,
    policy_distillation_loss,
    sampled_policy_distillation_loss,
    zero_policy_targets,
)
from rlops.policy.exploration import (
    OrnsteinUhlenbeckOutput,
    add_dirichlet_noise,
    add_gaussian_noise,
    add_ornstein_uhlenbeck_noise,
)
from rlops.policy.intrinsic_rewards import (
    IntrinsicRewardOutput,
    IntrinsicRewardState,
    KNNQueryResult,
    RNDExtra,
    episodic_memory_intrinsic_rewards,
    feature_control_rewards,
    knn_query,
    rnd_loss,
)
from rlops.policy.mpo import (
    KLPenaltyLosses,
    LagrangePenalty,
    MPOExtra,
    MPOWeights,
    compute_parametric_kl_penalty_and_dual_loss,
    mpo_compute_weights_and_temperature_loss,
    mpo_loss,
)
from rlops.policy.multi_discrete import (
    multi_discrete_entropy,
    multi_discrete_log_prob,
    multi_discrete_sample,
)
from rlops.policy.ppo import (
    ClippedExtra,
    KLPenaltyExtra,
    PPOExtra,
    adapt_kl_cost,
    clipped_surrogate_pg_loss,
    ppo_kl_penalty_loss,
    ppo_policy_loss,
    ppo_value_loss,
)
from rlops.policy.regret import RegretExtra, qpg_loss, rm_loss, rpg_loss
from rlops.policy.sac_td3 import (
    SACActorExtra,
    SACTemperatureExtra,
    redq_critic_loss,
    sac_actor_loss,
    sac_critic_loss,
    sac_temperature_loss,
    td3_critic_loss,
    td3_target_action,
)
from rlops.policy.vmpo import vmpo_compute_weights_and_temperature_loss, vmpo_loss
from rlops.policy_gradient_ops import (
    PolicyEntropyExtra,
    SequenceA2CExtra,
    policy_entropy_loss,
    policy_gradient,
    policy_gradient_loss,
    sequence_a2c_loss,
)
from rlops.policy_ops import (
    categorical_sample,
    epsilon_greedy,
    epsilon_greedy_probs,
    greedy,
    greedy_probs,
    softmax,
    softmax_probs,
)
from rlops.retrace_ops import RetraceCoreExtra, retrace, retrace_core
from rlops.sequence_ops import multistep_forward_view, scan_discounted_sum
from rlops.target_update_ops import periodic_target_update, update_target_variables
from rlops.value_ops import (
    TDExtra,
    TDLambdaExtra,
    generalized_lambda_returns,
    qv_max,
    td_lambda,
    td_learning,
)
from rlops.values.histograms import (
    HistogramExtra,
    from_hl_gauss,
    from_two_hot,
    hl_gauss,
    hl_gauss_loss,
    two_hot,
    two_hot_loss,
)
from rlops.values.mixing import qmix_values, vdn_values
from rlops.values.off_policy_returns import (
    general_off_policy_returns_from_action_values,
    general_off_policy_returns_from_q_and_v,
    leaky_vtrace,
    trace_coefficients,
)
from rlops.values.quantiles import (
    QuantileExtra,
    quantile_expected_sarsa,
    quantile_q_learning,
    quantile_regression_loss,
    truncated_quantile_critics_loss,
)
from rlops.values.returns import (
    AdvantageOutput,
    SweepOutput,
    backward_q_sweep,
    discounted_returns,
    generalized_advantage_estimation,
    lambda_returns,
    n_step_returns,
)
from rlops.values.soft_q import (
    discrete_sac_actor_loss,
    discrete_sac_critic_loss,
    discrete_sac_temperature_loss,
    munchausen_qlearning,
    soft_qlearning,
)
from rlops.values.transformed_q import (
    transformed_n_step_q_learning,
    transformed_q_lambda,
    transformed_retrace,
)
from rlops.values.transforms import (
    DISCOUNT_TRANSFORM_PAIR,
    HYPERBOLIC_SIN_PAIR,
    IDENTITY_PAIR,
    SIGNED_HYPERBOLIC_PAIR,
    SIGNED_LOGP1_PAIR,
    TxPair,
    compose_tx,
    power,
    signed_expm1,
    signed_hyperbolic,
    signed_logp1,
    signed_parabolic,
)
from rlops.vtrace_ops import (
    VTraceFromLogitsReturns,
    VTraceReturns,
    log_probs_from_logits_and_actions,
    vtrace_from_importance_weights,
    vtrace_from_logits,
)

__version__ = _VERSION
__all__ = [
    "DISCOUNT_TRANSFORM_PAIR",
    "HYPERBOLIC_SIN_PAIR",
    "IDENTITY_PAIR",
    "SIGNED_HYPERBOLIC_PAIR",
    "SIGNED_LOGP1_PAIR",
    "AdvantageOutput",
    "BalancedKLExtra",
    "CQLExtra",
    "CategoricalExtra",
    "ClippedExtra",
    "DPGExtra",
    "DPGLossExtra",
    "DiscretePolicyEntropyExtra",
    "DiscriminatorExtra",
    "DistillationExtra",
    "DoubleQExtra",
    "GRPOExtra",
    "HistogramExtra",
    "IQLActorExtra",
    "IntrinsicRewardOutput",
    "IntrinsicRewardState",
    "KLPenaltyExtra",
    "KLPenaltyLosses",
    "KNNQueryResult",
    "KTOExtra",
    "LagrangePenalty",
    "LossOutput",
    "MPOExtra",
    "MPOWeights",
    "Moments",
    "ORPOExtra",
    "OrnsteinUhlenbeckOutput",
    "PPOExtra",
    "PercentileScale",
    "PixelControlExtra",
    "Plan",
    "PolicyEntropyExtra",
    "PolicyTarget",
    "PopArt",
    "PopArtOutput",
    "PopArtState",
    "PreferenceExtra",
    "QExtra",
    "QTraceReturns",
    "QuantileExtra",
    "RNDExtra",
    "RecurrentFnOutput",
    "RegretExtra",
    "RetraceCoreExtra",
    "RootFnOutput",
    "RunningMoments",
    "SACActorExtra",
    "SACTemperatureExtra",
    "SampledDistillationExtra",
    "SearchOutput",
    "SearchTree",
    "SequenceA2CExtra",
    "SequenceAdvantageActorCriticExtra",
    "SquashedGaussianSample",
    "SweepOutput",
    "TD3BCExtra",
    "TDExtra",
    "TDLambdaExtra",
    "TokenLogProbs",
    "TokenRewards",
    "TxPair",
    "VTraceFromLogitsReturns",
    "VTraceReturns",
    "ValueEstimate",
    "adapt_kl_cost",
    "add_dirichlet_noise",
    "add_gaussian_noise",
    "add_ornstein_uhlenbeck_noise",
    "art",
    "assert_arg_bounded",
    "assert_rank_and_shape_compatibility",
    "awac_weights",
    "backend",
    "backward_q_sweep",
    "balanced_kl_loss",
    "batched_index",
    "best_effort_shape",
    "bradley_terry_loss",
    "build_info",
    "categorical_cross_entropy",
    "categorical_dist_double_qlearning",
    "categorical_dist_qlearning",
    "categorical_dist_td_learning",
    "categorical_entropy",
    "categorical_importance_sampling_ratios",
    "categorical_kl_divergence",
    "categorical_sample",
    "cispo_loss",
    "clip_gradient",
    "clipped_surrogate_pg_loss",
    "compose_tx",
    "compute_parametric_kl_penalty_and_dual_loss",
    "constant_policy_targets",
    "continuous_cql_loss",
    "cql_loss",
    "cross_entropy_method",
    "crr_weights",
    "discounted_returns",
    "discrete_policy_entropy_loss",
    "discrete_policy_gradient",
    "discrete_policy_gradient_loss",
    "discrete_sac_actor_loss",
    "discrete_sac_critic_loss",
    "discrete_sac_temperature_loss",
    "double_qlearning",
    "doubly_robust_value",
    "dpg",
    "dpg_loss",
    "dpg_qlearning",
    "dpo_loss",
    "episodic_memory_intrinsic_rewards",
    "epsilon_greedy",
    "epsilon_greedy_probs",
    "expectile_loss",
    "extract_subsequences",
    "factorised_kl_gaussian",
    "feature_control_rewards",
    "from_hl_gauss",
    "from_two_hot",
    "gail_discriminator_loss",
    "gail_rewards",
    "gaussian_entropy",
    "gaussian_log_prob",
    "general_off_policy_returns_from_action_values",
    "general_off_policy_returns_from_q_and_v",
    "generalized_advantage_estimation",
    "generalized_lambda_returns",
    "gmpo_loss",
    "greedy",
    "greedy_probs",
    "group_relative_advantages",
    "grpo_loss",
    "gspo_loss",
    "gumbel_muzero_policy",
    "hl_gauss",
    "hl_gauss_loss",
    "huber_loss",
    "importance_sampling_value",
    "ipo_loss",
    "iql_actor_loss",
    "iql_critic_loss",
    "iql_value_loss",
    "kl_estimate",
    "kl_penalized_rewards",
    "knn_query",
    "kto_loss",
    "l2_project",
    "lambda_returns",
    "leaky_vtrace",
    "leave_one_out_advantages",
    "linear_token_log_probs",
    "log_probs_from_logits_and_actions",
    "masked_logits",
    "masked_mean",
    "mpo_compute_weights_and_temperature_loss",
    "mpo_loss",
    "mppi",
    "multi_discrete_entropy",
    "multi_discrete_log_prob",
    "multi_discrete_sample",
    "multistep_forward_view",
    "multivariate_normal_kl_divergence",
    "munchausen_qlearning",
    "muzero_policy",
    "n_step_returns",
    "normalize",
    "normalize_advantages",
    "orpo_loss",
    "padding_mask",
    "percentile_scale",
    "periodic_target_update",
    "periodically",
    "persistent_qlearning",
    "pixel_control_loss",
    "pixel_control_rewards",
    "policy_distillation_loss",
    "policy_entropy_loss",
    "policy_gradient",
    "policy_gradient_loss",
    "pop",
    "power",
    "ppo_kl_penalty_loss",
    "ppo_policy_loss",
    "ppo_value_loss",
    "qlambda",
    "qlearning",
    "qmix_values",
    "qpg_loss",
    "quantile_expected_sarsa",
    "quantile_q_learning",
    "quantile_regression_loss",
    "qv_learning",
    "qv_max",
    "redq_critic_loss",
    "reinforce_plus_plus_advantages",
    "retrace",
    "retrace_core",
    "retrace_from_action_log_probs",
    "retrace_from_importance_weights",
    "rm_loss",
    "rnd_loss",
    "rpg_loss",
    "sac_actor_loss",
    "sac_critic_loss",
    "sac_temperature_loss",
    "sample_start_indices",
    "sampled_policy_distillation_loss",
    "sapo_loss",
    "sarsa",
    "sarsa_lambda",
    "sarse",
    "scan_discounted_sum",
    "sequence_a2c_loss",
    "sequence_advantage_actor_critic_loss",
    "signed_expm1",
    "signed_hyperbolic",
    "signed_logp1",
    "signed_parabolic",
    "simpo_loss",
    "soft_qlearning",
    "softmax",
    "softmax_probs",
    "squashed_gaussian_log_prob",
    "squashed_gaussian_sample",
    "standardize",
    "straight_through_sample",
    "strict",
    "subtree",
    "td3_bc_actor_loss",
    "td3_critic_loss",
    "td3_target_action",
    "td_lambda",
    "td_learning",
    "token_advantages",
    "token_log_probs",
    "trace_coefficients",
    "transformed_n_step_q_learning",
    "transformed_q_lambda",
    "transformed_retrace",
    "truncated_importance_weights",
    "truncated_quantile_critics_loss",
    "two_hot",
    "two_hot_loss",
    "unimix_logits",
    "unnormalize",
    "unnormalize_linear",
    "update_moments",
    "update_target_variables",
    "vdn_values",
    "vmpo_compute_weights_and_temperature_loss",
    "vmpo_loss",
    "vtrace_from_importance_weights",
    "vtrace_from_logits",
    "weighted_mean",
    "wrap_rank_shape_assert",
    "zero_policy_targets",
]

if _typing.TYPE_CHECKING:
    from rlops import envs as envs
    from rlops import layers as layers
    from rlops import replay as replay
    from rlops.layers import PopArt, RunningMoments
else:

    def __getattr__(name: str) -> object:
        """Loads a subpackage, and so Keras or Gymnasium, on first use."""
        if name in ("envs", "layers", "replay"):
            return _importlib.import_module(f"rlops.{name}")
        if name not in ("PopArt", "RunningMoments"):
            raise AttributeError(f"module 'rlops' has no attribute {name!r}")
        return getattr(_importlib.import_module("rlops.layers"), name)
