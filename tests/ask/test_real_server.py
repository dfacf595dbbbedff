"""A real model behind `transformers serve`, which holds no reply to a schema."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

import huggingface_hub
import pytest

import spebert_tf
from tests.ask.projects import write_project

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    files = ["*.json", "model.safetensors"]
    folder = huggingface_hub.snapshot_download(MODEL, allow_patterns=files)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = tmp_path_factory.mktemp("served") / "log"
    command = [sys.executable, "-P", "-m", "transformers.cli.transformers", "serve", folder]
    command += ["--host=127.0.0.1", f"--port={port}", "--device=cpu", "--dtype=float32"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    with log.open("w") as file:
        process = subprocess.Popen(
            command, stdout=file, stderr=file, env=offline, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 240
        while True:
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.2)
        yield {"llm_url": f"http://127.0.0.1:{port}/v1", "llm_model": folder}
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # The model has a process of its own.
        process.wait()


def test_a_real_model_labels_from_a_projects_examples(served, tmp_path):
    file = tmp_path / "in.txt"
    file.write_text("I love this wonderful film.\nTerrible. I hate it.\n")
    examples = [("The staff were lovely.", [1], "chosen"), ("It broke in a day.", [2], "chosen")]
    write_project(file, {"positive": "", "negative": ""}, examples)
    planned = spebert_tf.ask(file, dry_run=True, **served)
    result = spebert_tf.ask(file, max_tokens=12, **served)
    assert result["machine_label"] == ["positive", "negative"]
    assert planned["estimated_tokens"] == pytest.approx(result["prompt_tokens"], rel=0.25)


def test_a_real_server_refuses_a_wrong_model_or_path_with_the_cause(served):
    with pytest.raises(spebert_tf.SpebertError, match=r"requested 'other'.*--llm_model"):
        spebert_tf.ask(["Fine"], labels="a,b", **served | {"llm_model": "other"})
    with pytest.raises(spebert_tf.SpebertError, match="--llm_url ends in /v1"):
        spebert_tf.ask(["Fine"], labels="a,b", **served | {"llm_url": served["llm_url"][:-3]})
