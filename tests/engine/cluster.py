"""Runs commands as TensorFlow workers on loopback, and prints each one's status and stderr."""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import tempfile

SET_INTERFACE_FLAGS, UP_LOOPBACK_RUNNING = 0x8914, 0x49


def main():
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP_LOOPBACK_RUNNING))
    commands = json.load(sys.stdin)
    cluster = {"worker": [f"127.0.0.1:{23456 + index}" for index in range(len(commands))]}
    workers = []
    with tempfile.TemporaryDirectory() as folder:
        try:
            for index, command in enumerate(commands):
                config = json.dumps(
                    {"cluster": cluster, "task": {"type": "worker", "index": index}}
                )
                with open(f"{folder}/{index}", "w") as log:
                    workers.append(
                        subprocess.Popen(
                            command, env=os.environ | {"TF_CONFIG": config}, stdout=log, stderr=log
                        )
                    )
            for worker in workers:
                worker.wait(180)
        except subprocess.TimeoutExpired:
            pass
        finally:
            for worker in workers:
                worker.kill()
        results = []
        for index, worker in enumerate(workers):
            with open(f"{folder}/{index}") as log:
                results.append((worker.wait(), log.read()))
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main()
