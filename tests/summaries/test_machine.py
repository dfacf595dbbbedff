"""`summarize` and `evaluate` on a machine's column, with no model."""

import csv
import json

import numpy as np
import pytest
import scipy.stats

import spebert_tf
from spebert_tf import SpebertError
from spebert_tf.cli.main import run as cli
from tests import toys

NAMES = np.array(["calm", "glad", "sad"], object)
ROWS = 600
TEXTS = [f"the message with the number {n}" for n in range(ROWS)]


def world(seed=0):
    """The machine takes half of the calm texts for glad ones, and now and then gives no label."""
    random = np.random.default_rng(seed)
    gold = random.choice(NAMES, ROWS, p=[0.6, 0.2, 0.2])
    said = np.where((gold == "calm") & (random.random(ROWS) < 0.5), "glad", gold)
    said[random.random(ROWS) < 0.05] = ""
    for row in random.choice(ROWS, 12):
        said[row] = f"I cannot tell, as {row} is unclear"
    return gold, said, np.where(random.permutation(ROWS) < 150, gold, "")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Writes the columns to in.csv. Returns the JSON, or the message of a refusal."""
    monkeypatch.chdir(tmp_path)

    def run(name, *flags, as_json=True, **columns):
        rows = zip(TEXTS, *columns.values(), strict=True)
        toys.write_csv(tmp_path / "in.csv", [("text", *columns), *rows])
        status = cli([name, "--input_file=in.csv", f"--json={as_json}", *flags])
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out) if as_json else printed.out

    return run


def test_a_biased_machines_counts_get_intervals_that_hold():
    covered, right = [], []
    for seed in range(60):
        gold, said, labels = world(seed)
        told = spebert_tf.summarize(None, {"text": TEXTS, "label": labels, "machine_label": said})
        assert set(told["shares"]) == set(NAMES)
        ends = [told["shares"][name] | {"true": np.mean(gold == name)} for name in NAMES]
        covered.append([own["low"] <= own["true"] <= own["high"] for own in ends])
        accuracy = np.mean((gold == said)[said != ""])
        right.append(told["machine"]["low"] <= accuracy <= told["machine"]["high"])
    assert np.mean(said == "calm") < ends[0]["low"] - 0.15
    assert ends[2]["high"] - ends[2]["low"] < 0.09  # The labels alone give 0.13.
    assert np.sum(~np.array([*np.transpose(covered), right]), axis=1).max() <= 7  # 99% of 5% runs.


def test_unchecked_counts_bound_nothing_and_the_sample_is_blind(command, tmp_path):
    gold, said, _ = world()
    shops = ["app", "web"] * (ROWS // 2)
    flags = "--machine_column=llm", "--by=shop", "--report_file=page.html"
    before = command("summarize", *flags, "--sample_file=s.csv", llm=said, shop=shops)
    assert before["method"] == "unchecked" and not before["changes"]
    assert before["shares"]["sad"] == pytest.approx(
        {"share": np.mean(said == "sad"), "low": 0, "high": 1}
    )
    with open("s.csv", newline="", encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    assert "llm" not in header and len(rows) >= before["sample_size"]["rows_without_model"]
    filled = ([n, text, gold[int(n) - 1].title(), *more] for n, text, _, *more in rows)
    toys.write_csv(tmp_path / "s.csv", [header, *filled])
    after = command("summarize", *flags, "--labelled_file=s.csv", llm=said, shop=shops)
    assert after["labelled"] == len(rows) and set(after["shares"]) == {"Calm", "Glad", "Sad"}
    assert after["shares"]["Calm"]["share"] == pytest.approx(np.mean(gold == "calm"), abs=0.06)
    assert "The machine has accuracy" in (tmp_path / "page.html").read_text()


def test_evaluate_scores_the_machine_on_peoples_rows(command, tmp_path):
    _, said, labels = world()
    checked = (labels != "") & (said != "")
    expected = scipy.stats.binomtest(int(np.sum((labels == said)[checked])), int(checked.sum()))
    shouted = [own.upper() for own in said]
    scores = command("evaluate", "--report_file=r.html", label=labels, machine_label=shouted)
    assert scores["machine"] == pytest.approx(
        {
            "accuracy": expected.statistic,
            **expected.proportion_ci()._asdict(),
            "examples": expected.n,
            "unanswered": np.sum((labels != "") & (said == "")),
        }
    )
    assert [scores["accuracy"], *scores["intervals"]["accuracy"]] == pytest.approx(
        [expected.statistic, *expected.proportion_ci()]
    )
    page = (tmp_path / "r.html").read_text()
    assert "Most confused pairs" in page and "Calibration" not in page
    printed = command("evaluate", as_json=False, label=labels, machine_label=said)
    assert "more have no answer" in printed


def test_several_labels_and_numbers(command):
    random = np.random.default_rng(0)
    sets = random.choice(np.array(["calm|glad", "glad", "sad", "[]"], object), ROWS)
    columns = {
        "label": [*sets[:200], *[""] * 400],
        "machine_label": np.where(sets == "sad", "[]", sets),
    }
    told = command("summarize", **columns)["shares"]
    assert told["sad"]["low"] < np.mean(sets == "sad") < told["sad"]["high"]
    assert told["calm"]["share"] == pytest.approx(np.mean(sets == "calm|glad"), abs=0.005)
    assert command("evaluate", **columns)["per_class"]["sad"]["recall"] == 0

    numbers = random.normal(3, 1, ROWS).round(3)
    columns = {"score": [*numbers[:100], *[""] * 500], "machine_label": (numbers + 1).round(3)}
    mean = command("summarize", "--label_column=score", **columns)["mean"]
    assert mean["value"] == pytest.approx(numbers.mean(), abs=0.06)
    assert command("evaluate", "--label_column=score", **columns)["pearson"] == pytest.approx(1)


@pytest.mark.parametrize("name", ["evaluate", "summarize"])
def test_only_peoples_labels_check_a_machine(command, name):
    gold, said, labels = world()
    assert "or --machine_column" in command(name, label=gold)
    corrections = np.where(gold != said, gold, "")
    assert "are corrections" in command(name, label=corrections, machine_label=said)
    itself = command(name, "--label_column=machine_label", machine_label=said)
    assert "no labels from people" in itself if name == "evaluate" else not itself["labelled"]
    download = {
        "machine_label": said,
        "label": np.where(labels == "", said, labels),
        "label_source": np.where(labels == "", "machine", "person"),
        "drawn_at_random": (labels != "") & (np.arange(ROWS) % 2 == 0),
    }
    both = download["drawn_at_random"] & (said != "")
    assert command(name, **download)["machine"]["examples"] == both.sum()


def test_a_sample_that_was_picked_by_the_machines_answers_is_refused():
    gold, said, _ = world()
    data = {"text": TEXTS, "label": np.where(said == "glad", gold, ""), "machine_label": said}
    with pytest.raises(SpebertError, match="not a random sample"):
        spebert_tf.summarize(None, data)
