"""docs/second-month.md, command by command."""

import json
import re
import shlex
from pathlib import Path

from spebert_tf.cli.main import run
from tests import toys
from tests.cli.test_walkthrough import label


def test_the_page_leads_from_new_rows_to_an_export(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lines = (toys.DEMO / "messages.csv").read_text().splitlines(keepends=True)
    Path("messages.csv").write_text("".join(lines[:150]))
    labels = "delivery,returns,billing,account,damaged,product question,cancellation"
    first = f"spebert label messages.csv --labels='{labels}' --bert_model=minilm"
    label(first, 60, only_random=False)
    assert run(["train", "messages.labels", "--fine_tune=false", "--output_dir=runs/messages"]) == 0

    Path("messages.csv").write_text("".join(lines))
    page = (toys.ROOT / "docs" / "second-month.md").read_text()
    for line in "".join(re.findall(r"```bash\n(.*?)```", page, re.DOTALL)).splitlines():
        _, command, *flags = shlex.split(line)
        if command == "label":
            label(line, 100, only_random=False)
        else:
            assert run([command, *flags, *["--fine_tune=false"] * (command == "train")]) == 0
    closing = json.loads(Path("runs/month-2/metrics.json").read_text())["comparison"]
    assert closing["source"] == "the spot checks" and closing["examples"] > 20
    assert capsys.readouterr().out.count(f"accuracy {closing['models'][1]['difference']:+.3f}") == 2
    assert "month-2 against messages" in Path("comparison.html").read_text()
    assert "a guarantee, with 95% confidence" in Path("exports/month-2/README.md").read_text()
