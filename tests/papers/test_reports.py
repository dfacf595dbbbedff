import html.parser
import json
import shlex
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import spebert_tf
from spebert_tf.cli.main import run
from spebert_tf.papers.experiments import tables
from tests import toys

HOSTILE = "<script>alert(1)</script> | ![x](http://localhost/x) *a*"


@pytest.fixture(scope="module")
def grid(toy_encoder, spacy, tmp_path_factory):
    """BERT against SpeBERT on a user's file, with two seeds: the flags and the folder."""
    folder = tmp_path_factory.mktemp("grid")
    cues = {"positive": "good", "negative": "it was"}  # For most rows, so that a toy learns.
    rows = [
        (f"{cues[label] if row % 3 else ''} {text} {HOSTILE}", f"={label}")
        for row, (text, label) in enumerate(toys.demo_rows())
    ]
    source = toys.write_csv(folder / "own.csv", [("text", "label"), *rows])
    flags = ["reproduce", "--table=4", f"--train_file={source}", f"--bert_model={toy_encoder}"]
    flags += [
        "--parser=spacy",
        "--learning_rate=0.01",
        "--num_train_epochs=12",
        "--max_seq_length=24",
        "--raw_text",
        "--dev_share=0.25",
        f"--output_dir={folder}",
    ]
    assert run([*flags, "--seeds=1-2"]) == 0
    return flags, folder


def runs_in(folder):
    return [*sorted(folder.glob("own-*-none-*")), *sorted(folder.glob("own-*-wmean-*"))]


def test_compare_groups_seeds_and_measures_from_the_first(grid, capsys):
    runs = runs_in(grid[1])
    assert run(["compare", "--json", *map(str, runs)]) == 0
    baseline, other = json.loads(capsys.readouterr().out)["settings"]
    scores = [json.loads((r / "metrics.json").read_text())["dev"]["accuracy"] for r in runs]
    assert (baseline["name"], other["name"]) == ("fusion=none", "fusion=wmean")
    assert (baseline["mean"], baseline["difference"]) == (pytest.approx(np.mean(scores[:2])), 0)
    assert other["difference"] == pytest.approx(np.mean(scores[2:]) - np.mean(scores[:2]))
    assert other["spread"] == pytest.approx(np.std(scores[2:], ddof=1))
    assert other["interval"][0] < other["difference"] < other["interval"][1]


def test_the_report_stands_alone_and_users_text_stays_text(grid):
    (report,) = (grid[1] / "reports").iterdir()
    tags = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((report / "report.html").read_text())
    assert {"mark", "table"} <= {tag for tag, _ in tags}
    assert not {"script", "link", "a"} & {tag for tag, _ in tags}
    assert not any("src" in found for _, found in tags)
    (bar,) = [found["aria-label"] for tag, found in tags if tag == "svg" and "role" in found]
    difference = json.loads((report / "report.json").read_text())["comparisons"][0]["settings"][1]
    assert f"{100 * difference['difference']:+.2f}" in bar
    assert bar in {
        each.get("aria-label") for each in ElementTree.parse(report / "report.svg").iter()
    }
    markdown = (report / "report.md").read_text()
    assert "alert" in markdown
    assert not any(raw in markdown.replace("\\<", "").replace("\\]", "") for raw in ("<", "x]("))
    assert "alert" not in (report / "report.json").read_text()


def test_finished_runs_are_skipped_and_the_rest_are_listed_with_their_commands(grid, capsys):
    flags, folder = grid
    before = [(r / "metrics.json").stat().st_mtime_ns for r in runs_in(folder)]
    assert run([*flags, "--seeds=1-3", "--dry_run"]) == 0
    assert "2 of 6 runs are left" in capsys.readouterr().out
    assert run([*flags, "--seeds=2,1"]) == run([*flags, "--seeds=1-3", "--report_only"]) == 0
    assert [(r / "metrics.json").stat().st_mtime_ns for r in runs_in(folder)] == before
    markdown = next(folder.glob("reports/*/report.md")).read_text()
    left = [shlex.split(line) for line in markdown.splitlines() if line.startswith("    spebert")]
    assert [(words[1], words[-2]) for words in left] == [("classifier", "--seed=3")] * 2
    assert all(words[-1].startswith(f"--output_dir={folder}/") for words in left)


def test_other_data_is_refused_and_mixed_parsers_are_flagged(grid, demo_run, tmp_path, capsys):
    first, _, third, fourth = runs_in(grid[1])
    assert run(["compare", str(first), str(demo_run.folder)]) == 2
    assert "scored on different dev data" in capsys.readouterr().err
    assert run(["compare", str(first), "--metric=loss"]) == 2
    copy = shutil.copytree(fourth, tmp_path / "copy", ignore=shutil.ignore_patterns("model"))
    assert run(["compare", str(fourth), str(copy)]) == 2
    assert "same settings and seed" in capsys.readouterr().err
    config = json.loads((copy / "config.json").read_text())
    config["parser"]["name"] = "stanza"
    (copy / "config.json").write_text(json.dumps(config))
    assert run(["compare", str(third), str(copy)]) == 0
    shown = capsys.readouterr().out
    assert ("different parsers" in shown, "With one seed" in shown) == (True, True)
    (copy / "eval" / "dev.tsv").write_text("id\tfold\tgold\tprediction\n")
    assert run(["compare", str(third), str(copy)]) == 2
    assert "dev.tsv is missing or damaged" in capsys.readouterr().err


def test_a_report_never_replaces_someone_elses(demo_run, tmp_path):
    (tmp_path / "report.md").write_text("mine")
    assert run(["compare", str(demo_run.folder), f"--output_dir={tmp_path}"]) == 2
    assert (tmp_path / "report.md").read_text() == "mine"


def test_a_multitask_comparison_has_an_interval_on_the_overall_score(
    toy_settings, tmp_path, capsys
):
    own = {
        "similarity_train_file": toys.write_pairs(tmp_path / "pairs.csv"),
        "sentiment_train_file": toys.DEMO / "train.tsv",
        "heads": "similarity,sentiment",
    }
    runs = [
        spebert_tf.train(
            toy_settings(tmp_path / str(n), spebert_tf.MultitaskSettings, max_steps=n, **own)
        )
        for n in (0, 20)
    ]
    assert run(["compare", "--json", *(str(r.folder) for r in runs)]) == 0
    other = json.loads(capsys.readouterr().out)["settings"][1]
    assert (other["name"], other["mean"]) == ("max_steps=20", runs[1].metrics["dev"]["overall"])
    assert other["interval"][0] < other["difference"] < other["interval"][1]


def test_every_row_has_a_papers_figure_for_each_column():
    for grid in tables.GRIDS.values():
        for row in grid.rows:
            assert {len(row.base), len(row.large)} <= {0, len(grid.columns)}
    five = tables.GRIDS[tables.find_grid("Table 5")]
    assert tables.paper_figure(five, five.rows[0], five.columns[1], "tiny") == 0.8856


def test_the_results_page_is_made_from_the_committed_figures():
    made = subprocess.check_output(
        [sys.executable, toys.ROOT / "tools" / "results_page.py", "--print"], text=True
    )
    assert made == (toys.ROOT / "docs" / "results.md").read_text()


def test_speed_and_size_tables_on_own_files_show_no_figure_of_the_papers(
    toy_encoder, spacy, tmp_path
):
    flags = [
        "reproduce",
        f"--bert_model={toy_encoder}",
        "--seeds=1",
        "--max_steps=3",
        f"--output_dir={tmp_path}",
    ]
    own = [f"--sentiment_train_file={toys.DEMO / 'train.tsv'}", "--heads=sentiment"]
    assert run([*flags, "--table=speedy4", *own]) == run([*flags, "--table=7", "--task=demo"]) == 0
    sizes, speeds = (
        json.loads(path.read_text())["comparisons"][0]["settings"]
        for path in sorted(tmp_path.glob("reports/*/report.json"))
    )
    assert all(row["mean"] > 0 and row["paper"] is None for row in [*sizes, *speeds])
    assert sizes[1]["mean"] - sizes[0]["mean"] == (16 * 16 + 16) + (2 * 16 + 1)


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["--table=4", "--task=stsb"], True),
        (["--table=4", "--task=stsb", "--noadam_bias_correction"], False),
        (["--table=speedy5"], False),
    ],
)
def test_a_report_says_when_its_optimiser_is_not_the_papers(
    flags, told, toy_encoder, spacy, data_dir, tmp_path
):
    common = [f"--bert_model={toy_encoder}", f"--output_dir={tmp_path}", "--report_only"]
    assert run(["reproduce", *flags, *common]) == 0
    note = json.loads(next(tmp_path.glob("reports/*/report.json")).read_text())["note"]
    assert "The paper's figures are for" in note
    assert ("add --noadam_bias_correction" in note) == told
