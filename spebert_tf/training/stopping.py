"""Ctrl-C and SIGTERM, held back until the loop can save."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Self

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StopNow(KeyboardInterrupt):
    """Raised inside `StopRequests.at_once`."""


class StopRequests:
    """Notes a signal instead of acting on it. A second Ctrl-C acts at once."""

    def __init__(self) -> None:
        self.signal_number = 0
        self._at_once = False

    def __enter__(self) -> Self:
        in_main = threading.current_thread() is threading.main_thread()
        self._previous = {n: signal.signal(n, self._note) for n in _SIGNALS if in_main}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, frame: object) -> None:
        if number == self.signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal_number = number
        if self._at_once:
            raise StopNow

    @contextlib.contextmanager
    def at_once(self, allowed: bool) -> Iterator[None]:
        """For long work that changes no state, such as evaluation."""
        self._at_once = allowed
        try:
            if allowed and self.signal_number:
                raise StopNow
            yield
        finally:
            self._at_once = False
