"""How many cores this process may use."""

import os

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")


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
