"""TensorFlow's threads do not survive a fork, and a child that calls on them hangs."""

import os
import sys

from spebert_tf.core.errors import SpebertError

_forked_after_start = False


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
