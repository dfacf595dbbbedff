"""How long a run should take, and how `--time_limit` is shared among its stages."""

import time
from typing import NamedTuple

from spebert_tf.core.processes import usable_cores
from spebert_tf.models.hub.config import EncoderConfig

SET_UP_SECONDS = 20  # With TensorFlow: loading, tracing, saving and reporting.
_FROZEN_SET_UP_SECONDS = 5
_SECONDS_FOR_A_RECORD = 2e-4  # To write it and index it, whether or not it is trained on.
_FLOPS_OF_A_CORE = 7e10
_SHARE_OF_PEAK = 0.5  # Of a large matrix multiplication's speed, which a whole step reaches.
_TOKENS_IN_AN_UPDATE = 150  # The optimiser's work, as tokens.
_FOR_TRAINING = 0.7  # Of a stage's share. The rest embeds rows and fits linear heads.
_FOR_FINISHING = (0.1, 25.0)  # A share of the limit, and seconds: saving, scoring and the report.


class Machine(NamedTuple):
    on_gpu: bool
    precision: str  # The fastest --mixed_precision.
    flops: float

    @classmethod
    def nominal(cls) -> "Machine":
        """A usual CPU with this one's cores, where measuring would need TensorFlow."""
        return cls(False, "none", _FLOPS_OF_A_CORE * usable_cores())

    def seconds(
        self,
        encoder: EncoderConfig,
        *,
        embedded: float,
        trained: float = 0,
        steps: float = 0,
        tuned_share: float = 1,
        records: int = 0,
    ) -> float:
        """For a run that embeds and trains on so many tokens. A frozen one writes no records.

        `tuned_share` of the layers have a backward pass and an update.
        """
        backward = 4 * trained + 6 * steps * _TOKENS_IN_AN_UPDATE
        tokens = 2 * (embedded + trained) + tuned_share * backward
        set_up = (
            SET_UP_SECONDS + records * _SECONDS_FOR_A_RECORD if records else _FROZEN_SET_UP_SECONDS
        )
        return set_up + encoder.multiplications * tokens / (_SHARE_OF_PEAK * self.flops)


class Budget:
    def __init__(self, minutes: float | None, started: float, steps: int) -> None:
        share, seconds = _FOR_FINISHING
        self._end = minutes and started + 60 * minutes * (1 - share) - seconds
        self._steps_left = steps

    def deadline(self, steps: int) -> float | None:
        """When the next stage, which plans so many steps, must end."""
        share = steps / max(self._steps_left, 1)
        self._steps_left -= steps
        now = time.monotonic()
        return self._end and now + _FOR_TRAINING * share * (self._end - now)
