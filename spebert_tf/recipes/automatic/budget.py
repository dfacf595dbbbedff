"""Shares `--time_limit` among a run's stages."""

import time

_FOR_TRAINING = 0.7  # Of a stage's share. The rest embeds rows and fits linear heads.
_FOR_FINISHING = (0.1, 25.0)  # A share of the limit, and seconds: saving, scoring and the report.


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
