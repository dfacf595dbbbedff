import os
import subprocess
import sys

import pytest

from tests import toys

_SCRIPT = """
import os, numpy, threadpoolctl
from spebert_tf.cli.main import run
from spebert_tf.models.onnx.runtime import thread_count
run(["predict", "--model_dir=absent"])
blas = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
print(thread_count(), blas, os.environ["TF_NUM_INTRAOP_THREADS"])
"""


@pytest.mark.skipif(not toys.can_unshare("-rm"), reason="needs a mount namespace")
@pytest.mark.parametrize(
    "quota",
    [
        "echo 100000 100000 > cpu.max",
        "mkdir cpu && echo 50000 > cpu/cpu.cfs_quota_us && echo 100000 > cpu/cpu.cfs_period_us",
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_threads_stay_within_a_containers_quota(quota):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    container = f'mount -t tmpfs none /sys/fs/cgroup && (cd /sys/fs/cgroup && {quota}) && "$@"'
    command = ["unshare", "-rm", "sh", "-c", container, "sh", sys.executable, "-c", _SCRIPT]
    environment = {name: value for name, value in os.environ.items() if "THREADS" not in name}
    done = subprocess.run(command, env=environment, cwd=toys.ROOT, capture_output=True, text=True)
    assert done.stdout.split() == ["1", "1", "1"], done.stderr
