"""Keras 3 layers for agents. `rlops.RunningMoments` and `rlops.PopArt` are these same classes.

Import this module before `keras.saving.load_model` reads a model that holds one of them, or that
has a transform such as `rlops.signed_logp1` as an activation.
"""

import keras as _keras

from rlops.layers.dense import EnsembleDense, NoisyDense
from rlops.layers.heads import Dueling, QuantileEmbedding
from rlops.layers.recurrent import ResettingRNN
from rlops.layers.renormalization import BatchRenormalization
from rlops.layers.statistics import PopArt, RunningMoments
from rlops.values import transforms as _transforms

__all__ = [
    "BatchRenormalization",
    "Dueling",
    "EnsembleDense",
    "NoisyDense",
    "PopArt",
    "QuantileEmbedding",
    "ResettingRNN",
    "RunningMoments",
]

# By their bare names, under which Keras saves them whether or not this module was imported.
_keras.saving.get_custom_objects().update(
    (name, getattr(_transforms, name))
    for name in ("signed_expm1", "signed_hyperbolic", "signed_logp1", "signed_parabolic")
)
