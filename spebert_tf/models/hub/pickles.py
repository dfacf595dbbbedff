"""Converts PyTorch's pickled weights to safetensors, without running the code that they may hold.

A child process does it, so that torch and TensorFlow never share one.
"""

import subprocess
import sys
from pathlib import Path

from spebert_tf.core import cache, files, processes
from spebert_tf.core.errors import SpebertError

PICKLE_FILE = "pytorch_model.bin"


def as_safetensors(path: Path) -> Path:
    """The converted copy in the cache."""
    target = cache.home() / "converted" / f"{files.file_sha256(path)[:32]}.safetensors"
    with cache.building(target):
        if not target.is_file():
            with files.atomic(target) as scratch:
                command = processes.module_command(__name__, path, scratch)
                done = subprocess.run(
                    command, env=processes.environment(), capture_output=True, text=True
                )
                if done.returncode:
                    reason = (done.stderr.strip().splitlines() or ["torch crashed"])[-1]
                    raise SpebertError(
                        f"Cannot load the pickled weights {path}: {reason}. If you trust the "
                        "file, convert it to model.safetensors with transformers' save_pretrained."
                    )
    return target


def _convert(source: str, target: str) -> None:
    try:
        import safetensors.torch
        import torch
    except ImportError:
        sys.exit("reading them needs torch, which is not installed")
    if torch.__version__ < "2.10":  # Its versions compare as numbers. See CVE-2026-24747.
        sys.exit("only torch 2.10 and later reads them safely")
    try:
        state = torch.load(source, map_location="cpu", weights_only=True)
        tensors = {name: tensor.float().contiguous().clone() for name, tensor in state.items()}
    except Exception:  # A pickle can fail in any way.
        sys.exit("the file is damaged, or loading it would run its code")
    safetensors.torch.save_file(tensors, target)


if __name__ == "__main__":
    _convert(*sys.argv[1:])
