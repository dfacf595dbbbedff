"""Progress bars."""

import logging
import sys
from typing import Any

from tqdm import tqdm


def progress_bar(title: str, total: int | None, unit: str, done: int = 0) -> "tqdm[Any]":
    """A bar on stderr, shown when the package's logger shows INFO and the work takes a while."""
    terminal = sys.stderr is not None and sys.stderr.isatty()
    return tqdm(
        desc=title,
        total=total,
        initial=done,
        unit=unit,
        disable=not logging.getLogger("spebert_tf").isEnabledFor(logging.INFO),
        delay=1,
        mininterval=0.2 if terminal else 30,  # A log file keeps every redraw.
        maxinterval=60,
        smoothing=0.05,
        dynamic_ncols=True,
    )
