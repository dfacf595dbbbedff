"""This process's cores and GPU, its forks, and the children that run our modules."""

import functools
import importlib.util
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from spebert_tf.core.errors import SpebertError

_log = logging.getLogger(__name__)
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")
# It needs the CUDA libraries, kernels for the card, and for `erf` libdevice.
_GPU_PROBE = """
import tensorflow as tf
tf.config.set_soft_device_placement(False)
with tf.device("GPU:0"):
    tf.math.erf(tf.matmul(tf.ones([2, 2]), tf.ones([2, 2]))).numpy()
"""
_LISTING_SECONDS = 20
_PROBE_SECONDS = 300
_forked_after_start = False


def usable_cores() -> int:
    """A scheduler's affinity, or a container's CPU quota, may hold them below the machine's."""
    import joblib

    return int(joblib.cpu_count())


def keep_threads_within_quota() -> None:
    """TensorFlow and BLAS would start a thread for every core in sight, and then be throttled.

    It must be called before TensorFlow's first operation. A count that the user has set stands.
    """
    if not hasattr(os, "sched_getaffinity"):  # Only Linux has quotas.
        return
    if (cores := usable_cores()) < len(os.sched_getaffinity(0)):
        if not any(name in os.environ for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")):
            import threadpoolctl

            threadpoolctl.threadpool_limits(cores)  # NumPy's BLAS has already started.
        for name in _THREAD_VARIABLES:
            os.environ.setdefault(name, str(cores))


@functools.cache
def can_use_gpu() -> bool:
    """Whether TensorFlow can compute on a GPU. A child tries, so this process loads neither."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or not importlib.util.find_spec("tensorflow"):
        return False
    if b"GPU " not in (_output(["nvidia-smi", "-L"], _LISTING_SECONDS) or b""):
        return False
    if _output([sys.executable, "-P", "-c", _GPU_PROBE], _PROBE_SECONDS) is None:
        _log.warning(
            "TensorFlow cannot compute on this machine's GPU, so the CPU is used. Install the CUDA "
            "libraries with `make setup GPU=1`, or set CUDA_VISIBLE_DEVICES=-1 to skip this check."
        )
        return False
    return True


def _output(command: Sequence[str], seconds: float) -> bytes | None:
    """None if the program is missing, fails or hangs."""
    try:
        return subprocess.check_output(
            command,
            env=environment(TF_FORCE_GPU_ALLOW_GROWTH="true"),
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=seconds,
        )
    except (OSError, subprocess.SubprocessError):
        return None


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


def _note_fork() -> None:
    global _forked_after_start
    module = sys.modules.get("tensorflow.python.eager.context")
    _forked_after_start = getattr(getattr(module, "_context", None), "_initialized", False)


def refuse_forked_tensorflow() -> None:
    if _forked_after_start:
        raise SpebertError(
            "This process was forked after TensorFlow had started, and cannot run it. Start "
            'workers with multiprocessing.get_context("spawn"), or load an ONNX export.'
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
