"""The processes of one run, and the few things that they must agree on."""

import json
import os
from typing import Any

import numpy as np
import tensorflow as tf

from rlops.agents.errors import RunError


def cluster_size() -> int:
    """The number of workers in `TF_CONFIG`, the chief included; 1 if it names no cluster."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster = config.get("cluster", {})
        size = len(cluster.get("chief", ())) + len(cluster.get("worker", ()))
        if size > 1:
            kind, index = config["task"]["type"], config["task"]["index"]
            if kind not in ("chief", "worker") or index not in range(len(cluster[kind])):
                raise ValueError(f"the cluster has no {kind} {index} that trains")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise RunError(f"TF_CONFIG must be JSON with a cluster and a task: {error!r}.") from error
    return max(size, 1)


class Workers:
    """This process's place among the workers of `strategy`. Without one, it is alone."""

    def __init__(self, strategy: Any = None) -> None:
        self.strategy = strategy or tf.distribute.get_strategy()
        self.index, self.count = 0, 1
        resolver = self.strategy.cluster_resolver
        cluster = resolver.cluster_spec().as_dict() if resolver else {}
        if cluster:
            chiefs = len(cluster.get("chief", ()))
            self.count = chiefs + len(cluster.get("worker", ()))
            self.index = resolver.task_id + (chiefs if resolver.task_type == "worker" else 0)

    def gather(self, *numbers: int) -> np.ndarray:
        """Every replica's `numbers`, `[replicas, len(numbers)]`, the chief's first.

        All workers must call it at the same point.
        """
        row = np.array([numbers], np.int64)
        return row if self.count == 1 else self._gather(row).numpy()

    @tf.function(autograph=False)
    def _gather(self, row: tf.Tensor) -> tf.Tensor:
        return self.strategy.gather(self.strategy.run(tf.identity, (row,)), axis=0)
