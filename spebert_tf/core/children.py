"""Child processes that run one of this package's modules."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def module_command(module: str, *arguments: object) -> list[str]:
    """`python -m`, unlike multiprocessing, needs no `__main__` guard in the caller's script."""
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def environment(**extra: str) -> dict[str, str]:
    """Our environment, in which a child finds this very copy of the package."""
    root = Path(__file__).parents[2]
    if root.name not in ("site-packages", "dist-packages"):
        extra["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(root), os.environ.get("PYTHONPATH")])
        )
    return {**os.environ, **extra}


class Child:
    """A process whose stderr is kept aside, to be quoted if it fails."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], **streams: Any) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `end`
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._errors, **streams}
        # In a session of its own, Ctrl-C reaches only the parent, which then ends the child.
        self.process = subprocess.Popen(
            command, stderr=self._errors, env=env, text=True, start_new_session=True, **streams
        )

    def failure(self) -> str:
        """Waits for the process, and says how it ended."""
        status = self.process.wait()
        if status < 0:
            return f"killed by signal {-status}, perhaps for lack of memory"
        self._errors.seek(0)
        lines = self._errors.read().decode(errors="replace").strip().splitlines()
        return lines[-1].strip()[:300].rstrip(".") if lines else f"exit status {status}"

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        for stream in (self.process.stdin, self.process.stdout, self._errors):
            try:
                if stream:
                    stream.close()
            except BrokenPipeError:
                pass  # A request that the dead child never read.
