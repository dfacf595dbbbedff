"""Chooses the devices and the tf.distribute strategy, and measures their speed."""

import contextlib
import logging
import platform
import re
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import config as tf_config  # The public API can only turn it on.

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.processes import keep_threads_within_quota, usable_cores
from spebert_tf.core.settings.groups import RunSettings
from spebert_tf.engine.cluster import find_cluster

_log = logging.getLogger(__name__)
_PEER_ERRORS = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.UnknownError,
    tf.errors.FailedPreconditionError,
)
_CPU_INFO = Path("/proc/cpuinfo")
_FIRST_BFLOAT16_GPU = (8, 0)  # Ampere's compute capability.
_ROUNDS = 4


class Devices:
    """Must be made before any other TensorFlow operation runs."""

    def __init__(self, settings: RunSettings) -> None:
        keep_threads_within_quota()
        self.cluster = find_cluster(settings)
        gpus = tf.config.list_physical_devices("GPU")
        if (settings.num_gpus or 0) > len(gpus):
            raise SpebertError(
                f"--num_gpus={settings.num_gpus}, but TensorFlow sees {len(gpus)}. Lower it, or "
                "install the CUDA libraries with `make setup GPU=1`."
            )
        single = settings.distribution_strategy in ("off", "one_device")
        gpus = gpus[: settings.num_gpus][: 1 if single else None]
        with contextlib.suppress(RuntimeError):  # A program that already uses its GPUs has chosen.
            tf.config.set_visible_devices(gpus, "GPU")
            for gpu in gpus:
                tf.config.experimental.set_memory_growth(gpu, True)
        self.on_gpu = bool(gpus)
        if settings.distribution_strategy == "multi_worker_mirrored":
            _log.info(
                "Worker %d of %d: waiting for the others", self.cluster.rank, self.cluster.workers
            )
            self.strategy = tf.distribute.MultiWorkerMirroredStrategy()
        else:
            local = tf.config.list_logical_devices("GPU" if gpus else "CPU")[
                : settings.num_gpus or None
            ]
            mirrored = len(local) > 1 and not single
            self.strategy = (
                tf.distribute.MirroredStrategy(local) if mirrored else tf.distribute.get_strategy()
            )
        self.replicas: int = self.strategy.num_replicas_in_sync
        here = self.replicas // self.cluster.workers
        self.local_replicas = range(self.cluster.rank * here, (self.cluster.rank + 1) * here)
        cores = usable_cores()
        self.hardware: str = (
            tf.config.experimental.get_device_details(gpus[0]).get("device_name", "GPU")
            if gpus
            else f"CPU ({_processor()}, {cores} core{'s' if cores > 1 else ''})"
        )
        _log.info(
            "Device: %s%s",
            self.hardware,
            f", {self.replicas} replicas" if self.replicas > 1 else "",
        )

    def sum_over_workers(self, values: np.ndarray) -> np.ndarray:
        """Every worker must call this at the same point, and gets the same sum."""
        if self.cluster.workers == 1:
            return values
        first = self.local_replicas[0]
        shares = self.strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(values * (context.replica_id_in_sync_group == first))
        )
        return np.asarray(self.strategy.reduce("SUM", shares, axis=None))

    def chiefs(self, value: float) -> float:
        """The chief's value, for a measurement on which the workers must agree."""
        own = np.array([value if self.cluster.is_chief else 0.0])
        return float(self.sum_over_workers(own)[0])

    def wait_for_workers(self) -> None:
        self.sum_over_workers(np.zeros(1))

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Makes a GPU's operations deterministic for a while, and words the devices' faults."""
        was_deterministic = tf_config.is_op_determinism_enabled()
        try:
            if self.on_gpu:
                tf_config.enable_op_determinism()
                probe(self.hardware)
            yield
        except (tf.errors.ResourceExhaustedError, MemoryError) as error:
            raise SpebertError(
                "Ran out of memory. Raise --gradient_accumulation_steps (the run then resumes from "
                "its last checkpoint), lower --eval_batch_size or --max_seq_length, or choose a "
                "smaller --bert_model."
            ) from error
        except _PEER_ERRORS as error:
            if self.cluster.workers == 1:
                raise
            raise SpebertError(
                "Lost contact with another worker. Start all the workers again; the run resumes "
                "from its last checkpoint."
            ) from error
        finally:
            if not was_deterministic:
                tf_config.disable_op_determinism()


def probe(hardware: str) -> None:
    """TensorFlow also lists a card for which it has no kernels, or cannot compile GELU's `erf`."""
    for operation, remedy in (
        (
            tf.nn.relu,
            "Its wheels have no kernels for the newest cards, such as RTX 50. Use a build made for "
            "this card, such as NVIDIA's container",
        ),
        (
            tf.math.erf,
            "It needs CUDA's libdevice. Run `make setup GPU=1`, set "
            "XLA_FLAGS=--xla_gpu_cuda_data_dir=FOLDER to the folder that holds nvvm/libdevice",
        ),
    ):
        try:
            tf.cast(operation(tf.ones([2, 2])), tf.int32).numpy()
        except (tf.errors.InternalError, tf.errors.UnknownError, tf.errors.NotFoundError) as error:
            raise SpebertError(
                f"TensorFlow {tf.__version__} cannot run on {hardware}: {error.message[:200]}. "
                f"{remedy}, or pass --num_gpus=0."
            ) from error


def _processor() -> str:
    named = _CPU_INFO.exists() and re.search(r"model name\s*: (.+)", _CPU_INFO.read_text())
    return named[1] if named else platform.machine()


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
