"""docs/walkthrough.md, command by command, with no network."""

import csv
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import requests

from spebert_tf.cli.main import run
from tests import toys

INTERRUPTIBLE = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def label(line, count, *, only_random, **where):
    """Plays the user with the bundled answers, and then presses Ctrl-C."""
    answers = [row["label"] for row in rows_of(toys.DEMO / "message_labels.csv")]
    arguments = [*shlex.split(line)[1:], "--port=0", "--noopen_browser"]
    command = toys.command_line(arguments, INTERRUPTIBLE)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **where) as process:
        try:
            url, token = re.search(r"(http\S+)/\?token=(\S+)", process.stdout.readline()).groups()
            key = {"Authorization": f"Bearer {token}"}
            for _ in range(count):
                asked = requests.get(f"{url}/api/next", {"random": only_random}, headers=key)
                row = asked.json()["row"]
                body = {"row": row, "labels": list({answers[row - 1]} - {"none"})}
                requests.post(f"{url}/api/labels", json=body, headers=key).raise_for_status()
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_the_walkthrough_runs_without_a_network(spacy, home, tmp_path):
    page = (toys.ROOT / "docs" / "walkthrough.md").read_text()
    assert run(["download", "--parser=spacy"]) == 0
    for name in ("sentence-transformers--all-MiniLM-L6-v2", "intfloat--e5-small-v2"):
        shutil.copytree(home / "encoders" / name, tmp_path / "home" / "encoders" / name)
    env = os.environ | {"SPEBERT_HOME": str(tmp_path / "home"), "HF_ENDPOINT": "http://127.0.0.1:9"}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    where = {"cwd": tmp_path, "env": env}
    offline = ["unshare", "-rn"] if toys.can_unshare("-rn") else []
    sittings = [(100, False), (15, True)]

    def execute(*program):
        done = subprocess.run([*offline, *program], capture_output=True, text=True, **where)
        assert done.returncode == 0, done.stderr
        return done.stdout

    for line in "".join(re.findall(r"```bash\n(.*?)```", page, re.DOTALL)).splitlines():
        if line.startswith("spebert label"):
            count, only_random = sittings.pop(0)
            label(line, count, only_random=only_random, **where)
        else:
            line = line.replace("spebert_tf/data/demo", shlex.quote(str(toys.DEMO)))
            execute("bash", "-ec", line.replace("spebert train", "spebert train --max_steps=2"))
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert execute(sys.executable, "-c", code).startswith("damaged")
    predicted = rows_of(tmp_path / "predictions.csv")
    assert list(predicted[0])[:6] == ["row", "id", "date", "channel", "message", "prediction"]
    assert len(predicted) == 310 and "web form" in (tmp_path / "summary.html").read_text()
