"""This process's place among the workers that `TF_CONFIG` lists."""

import json
import os
from typing import NamedTuple

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.groups import RunSettings


class Cluster(NamedTuple):
    workers: int = 1
    rank: int = 0

    @property
    def is_chief(self) -> bool:
        return self.rank == 0


def find_cluster(settings: RunSettings) -> Cluster:
    if settings.distribution_strategy != "multi_worker_mirrored":
        return Cluster()
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        jobs = [
            (job, i)
            for job in ("chief", "worker")
            for i in range(len(config["cluster"].get(job, [])))
        ]
        return Cluster(len(jobs), jobs.index((config["task"]["type"], config["task"]["index"])))
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        raise SpebertError(
            "--distribution_strategy=multi_worker_mirrored needs TF_CONFIG, such as "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}.'
        ) from error
