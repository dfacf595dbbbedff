"""The type that a device multiplies matrices fastest in, and how fast it does."""

import re
import time
from pathlib import Path

import tensorflow as tf

from spebert_tf.training.devices import Devices

_CPU_INFO = Path("/proc/cpuinfo")
_FIRST_BFLOAT16_GPU = (8, 0)  # Ampere's compute capability.
_ROUNDS = 4


def fastest_precision(devices: Devices) -> str:
    """A value of --mixed_precision. It goes by the hardware's features, so it never varies."""
    if devices.on_gpu:
        gpus = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        native = all(gpu.get("compute_capability", (0, 0)) >= _FIRST_BFLOAT16_GPU for gpu in gpus)
    else:
        native = _CPU_INFO.exists() and has_bfloat16(_CPU_INFO.read_text())
    return "bfloat16" if devices.chiefs(native) else "none"


def has_bfloat16(cpu_info: str) -> bool:
    """Whether an x86 processor multiplies bfloat16 itself. Emulated, it is slower than float32."""
    return bool(re.search(r"\b(avx512|amx)_bf16\b", cpu_info))


def flops(devices: Devices, precision: str) -> float:
    """All the replicas' operations a second, for estimates of time."""
    size, dtype = 2048 if devices.on_gpu else 768, precision.replace("none", "float32")
    left, right = tf.ones([size, size], dtype), tf.ones([size, 4 * size], dtype)
    seconds = min(_seconds(left, right) for _ in range(_ROUNDS))
    copies = devices.replicas if devices.on_gpu else devices.cluster.workers
    return devices.chiefs(8 * size**3 / seconds) * copies


def _seconds(left: tf.Tensor, right: tf.Tensor) -> float:
    started = time.perf_counter()
    tf.matmul(left, right)[0, 0].numpy()
    return time.perf_counter() - started
