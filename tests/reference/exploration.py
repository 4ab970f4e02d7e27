"""Noise, intrinsic rewards and windows, one element at a time."""

import numpy as np
import tensorflow as tf

from tests.reference.common import held, times


def _standard_normal(shape, seed):
    return tf.random.stateless_normal(shape, [0, seed]).numpy().astype(float)


def add_gaussian_noise(action, stddev, seed):
    return action + stddev * _standard_normal(action.shape, seed)


def add_ornstein_uhlenbeck_noise(action, noise_tm1, damping, stddev, seed):
    noise = noise_tm1 - damping * noise_tm1 + stddev * _standard_normal(action.shape, seed)
    return action + noise, noise


def add_dirichlet_noise(prior, dirichlet_alpha, dirichlet_fraction, legal_actions_mask):
    """The limit of a huge concentration, where the noise is uniform over the legal actions."""
    assert dirichlet_alpha > 1e20
    noise = legal_actions_mask / legal_actions_mask.sum(-1, keepdims=True)
    kept = np.where(legal_actions_mask, prior, 0)
    return kept + dirichlet_fraction * (noise - kept)


def knn_query(data, query_points, num_neighbors):
    """Rows with NaN rank first, and for a query with NaN the others keep their order."""
    distances = ((query_points[:, None] - data) ** 2).sum(-1)
    ranks = np.where(np.isnan(data).any(1), -1, np.nan_to_num(distances, nan=np.inf, posinf=np.inf))
    indices = np.argsort(ranks, 1, kind="stable")[:, :num_neighbors]
    return data[indices], indices, -np.take_along_axis(distances, indices, 1)


def episodic_memory_intrinsic_rewards(embeddings, memory, reward_scale, state, num_neighbors):
    start, total, count = state
    distances = -knn_query(memory, embeddings, num_neighbors)[2]
    total, count = total + distances.sum(), count + distances.size
    rewards, memory = np.zeros(len(embeddings)), np.array(memory)
    for b, embedding in enumerate(embeddings):
        relative = np.maximum(distances[b] / (total / count) - 0.008, 0)
        similarity = np.sqrt(np.sum(1e-4 / (relative + 1e-4))) + 0.001
        rewards[b] = 0 if similarity > 8 else reward_scale / similarity
        memory[start] = embedding
        start = (start + 1) % len(memory)
    return held(rewards), (held(memory), start, held(total), count)


def feature_control_rewards(features, cumulant_type="absolute_change", pcontinues=None):
    if cumulant_type == "absolute_change":
        return abs(np.diff(features, axis=0))
    rewards = np.zeros(features[1:].shape)
    for t, b in np.ndindex(pcontinues.shape):
        rewards[t, b] = times(pcontinues[t, b], features[t + 1, b]) - features[t, b]
    return rewards


def extract_subsequences(trajectories, start_indices, subsequence_len):
    windows = np.zeros((subsequence_len, *start_indices.shape, *trajectories.shape[2:]))
    for (b, n), start in np.ndenumerate(start_indices):
        windows[:, b, n] = trajectories[start : start + subsequence_len, b]
    return windows
