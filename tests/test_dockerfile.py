"""The Dockerfile's commands, run in a fresh environment under a stand-in root folder.

No image is built. The environment gets links to the small install's dependencies and to nothing
else, so pip needs no network. The server listens on loopback only.
"""

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

import pytest
import requests
from packaging.requirements import Requirement

import spebert_tf
from tests.inference.models import random_model
from tests.toys import ROOT


def link(requirements, site):
    """Installs, as links to this environment's files, some distributions and all that they need."""
    for wanted in map(Requirement, requirements):
        if wanted.marker and not wanted.marker.evaluate({"extra": ""}):
            continue
        found = importlib.metadata.distribution(wanted.name)
        tops = {path.parts[0] for path in found.files} - {"..", "__pycache__"}
        if new := [top for top in tops if not (site / top).exists()]:
            for top in new:
                (site / top).symlink_to(found.locate_file(top))
            link(found.requires or (), site)


@pytest.fixture
def root():
    """Unlike pytest's folders, another user can enter it."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        (Path(folder) / "tmp").mkdir()
        os.chmod(Path(folder) / "tmp", 0o777)
        yield Path(folder)


def test_its_commands_serve_an_export_without_root_or_tensorflow(toy_encoder, root, tmp_path):
    random_model(toy_encoder).save(tmp_path / "run")
    spebert_tf.export_model(tmp_path / "run", tmp_path / "export", format="onnx")
    venv.create(root / "usr", symlinks=True)
    small = tomllib.loads((ROOT / "serving" / "pyproject.toml").read_text())["project"]
    link([*small["dependencies"], "pip", "setuptools"], next(root.glob("usr/lib/*/site-packages")))
    (root / "usr/bin/pip").write_text('#!/bin/sh\nexec python -m pip "$@"\n')
    (root / "usr/bin/pip").chmod(0o755)
    env = {"PATH": f"{root}/usr/bin:/usr/bin:/bin", "SPEBERT_API_KEY": "key"}
    env |= {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_QUIET": "1"}

    text = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    text = re.sub(r"(?<=[ =])(?=/(source|model|tmp)\b)", str(root), text)
    steps = re.findall(r"(?m)^([A-Z]+) (.*)", text.replace("${EXPORT}", str(tmp_path / "export")))
    for instruction, rest in steps:
        if instruction == "COPY":
            *_, source, target = rest.split()
            Path(target).parent.mkdir(exist_ok=True)
            subprocess.run(["cp", "-r", ROOT / source, target], check=True)
        elif instruction == "RUN":
            subprocess.run(["sh", "-c", rest], env=env, cwd=root, check=True)
        elif instruction == "ENV":
            env.update([rest.split("=")])
        else:
            assert instruction in ("FROM", "ARG", "USER", "EXPOSE", "HEALTHCHECK", "ENTRYPOINT")

    last = dict(steps)
    user, group = map(int, last["USER"].split(":"))
    assert user and f"--chown={user}:{group} " in last["COPY"]
    where = {"env": env, "cwd": root}
    folders = [*Path(sys.executable).resolve().parents, *Path(requests.__file__).parents]
    if os.geteuid() == 0 and all(folder.stat().st_mode & 1 for folder in folders):
        where |= {"user": user, "group": group, "extra_groups": []}
        for path in (root / "model", *root.glob("model/*")):
            shutil.chown(path, user, group)
    full = subprocess.run(["python", "-c", "import tensorflow"], capture_output=True, **where)
    assert b"No module named 'tensorflow'" in full.stderr

    command = [*json.loads(last["ENTRYPOINT"]), "--host=127.0.0.1", "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **where) as server:
        try:
            said = server.stderr.readline()
            address = re.search(r"http://([\d.]+:\d+)", said)
            assert address, said
            check = last["HEALTHCHECK"].removeprefix("CMD").replace("127.0.0.1:8080", address[1])
            subprocess.run(json.loads(check), check=True, **where)
            text = "<p>It broke.</p> On 3 May 2025, Sam wrote:\n> How is it?"
            key = {"Authorization": "Bearer key"}
            answer = requests.post(f"{address[0]}/predict", json={"inputs": text}, headers=key)
            server.terminate()
            server.wait(30)
        finally:
            server.kill()
    (expected,) = spebert_tf.load(tmp_path / "run").predict(text)
    assert answer.status_code == 200, answer.text
    served = {own["label"]: own["score"] for own in answer.json()}
    assert served == pytest.approx(expected.probabilities, abs=1e-5)
