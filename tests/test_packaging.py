import subprocess
import tomllib

from tests.toys import ROOT


def test_the_small_distribution_asks_for_part_of_what_the_full_one_does():
    full, small = (
        tomllib.loads((ROOT / f / "pyproject.toml").read_text()) for f in (".", "serving")
    )
    assert set(small["project"]["dependencies"]) < set(full["project"]["dependencies"])
    for key in ("requires-python", "scripts"):
        assert small["project"][key] == full["project"][key]
    assert small["tool"]["setuptools"]["package-data"] == full["tool"]["setuptools"]["package-data"]


def test_set_up_installs_torch_from_its_own_index_before_anything_needs_it():
    command = ["make", "--dry-run", "--always-make", "setup", "TORCH_INDEX=INDEX"]
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    _, torch, rest = (line for line in lines if "pip install" in line)
    assert torch.endswith("--extra-index-url=INDEX torch") and "INDEX" not in rest
