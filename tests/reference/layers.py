"""The layers' formulas, as loops over the entries of a batch."""

import numpy as np


def noisy_dense(x, kernel, bias, kernel_sigma, bias_sigma, normal):
    noise = np.sign(normal) * np.sqrt(abs(normal))
    y = np.zeros((len(x), len(bias)))
    for j, out in enumerate(noise[len(kernel) :]):
        weights = kernel[:, j] + kernel_sigma[:, j] * noise[: len(kernel)] * out
        y[:, j] = x @ weights + bias[j] + bias_sigma[j] * out
    return y


def quantile_embedding(features, taus, kernel, bias):
    y = np.zeros((*taus.shape, len(bias)))
    for b, n in np.ndindex(taus.shape):
        total = sum(np.cos(np.pi * i * taus[b, n]) * row for i, row in enumerate(kernel))
        y[b, n] = features[b] * np.maximum(total + bias, 0)
    return y


def batch_renormalization(x, gamma, beta, mean, std, max_r, max_d, held=None):
    """Algorithm 1 of Ioffe, 2017, on `[B, F]`. Gives y, r and d, and the batch's μ and σ."""
    batch_mean = x.mean(0)
    batch_std = np.sqrt(1e-3 + ((x - batch_mean) ** 2).mean(0))
    r, d = held or (
        np.clip(batch_std / std, 1 / max_r, max_r),
        np.clip((batch_mean - mean) / std, -max_d, max_d),
    )
    return gamma * ((x - batch_mean) / batch_std * r + d) + beta, (r, d), (batch_mean, batch_std)


def resetting_lstm(inputs, is_first, state, kernel, recurrent_kernel, bias):
    outputs, (hidden, cell) = np.zeros((*is_first.shape, len(recurrent_kernel))), np.copy(state)
    for t, b in np.ndindex(is_first.shape):
        if is_first[t, b]:
            hidden[b] = cell[b] = 0
        gates = np.split(inputs[t, b] @ kernel + hidden[b] @ recurrent_kernel + bias, 4)
        write, keep, _, show = 1 / (1 + np.exp(-np.array(gates)))
        cell[b] = keep * cell[b] + write * np.tanh(gates[2])
        outputs[t, b] = hidden[b] = show * np.tanh(cell[b])
    return outputs, [hidden, cell]
