"""`spebert ask` against a stand-in for an LLM's server."""

import collections
import contextlib
import os
import subprocess
import tempfile
import time

from spebert_tf import SpebertError
from spebert_tf.core import processes
from tests.ask.stand_in import StandIn
from tools.benchmarks.harness import Bench, Table, numbered_rows, part, peak_mb, read_csv


@part
def load(bench: Bench, *, rows: tuple[int, ...] = (5_000, 100_000)) -> Table:
    """No two texts are equal, and the server answers at once."""
    for count in rows:
        file = bench.write("texts", ["text"], ([text] for text, _ in numbered_rows(count)))
        output = bench.folder / "asked.csv"
        with contextlib.closing(StandIn()) as server, tempfile.TemporaryDirectory() as home:
            server.requests = collections.deque(maxlen=0)
            flags = [f"--llm_url={server.url}", "--llm_model=toy", f"--output_file={output}"]
            command = processes.module_command("spebert_tf", "ask", file, "--labels=good,bad")
            before, peak = sum(os.times()[2:4]), 0
            env = processes.environment() | {"SPEBERT_HOME": home}
            with subprocess.Popen([*command, *flags], env=env) as child:
                while child.poll() is None:
                    with contextlib.suppress(IndexError):  # It has just ended.
                        peak = peak_mb(child.pid)
                    time.sleep(0.02)
        if child.returncode:
            raise SpebertError("spebert ask failed.")
        yield {
            "rows": count,
            "labelled": sum(bool(row[-1]) for row in read_csv(output)[1:]),
            "peak MB": peak,
            "processor ms a row": 1000 * (sum(os.times()[2:4]) - before) / count,
        }
