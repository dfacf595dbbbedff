"""`spebert compare --input_file`, and the comparison that ends `train --bert_model=RUN`."""

import csv
import dataclasses
import json
import shutil

import numpy as np
import pytest

import spebert_tf
from spebert_tf import SpebertError
from spebert_tf.cli.main import run
from spebert_tf.data.columns.layout import FileLayout
from tests import toys
from tests.inference.models import CLASSIFIER, random_model

ROWS = toys.demo_rows()


def right(folder, rows):
    answers = spebert_tf.load(folder).predict([text for text, _ in rows])
    return np.array([own.label == label for own, (_, label) in zip(answers, rows, strict=True)])


def of_columns(label, *columns, **flags):
    data = {"text": [f"This is text number {i}" for i in range(len(label))], "label": label}
    data |= dict(zip("abc", columns, strict=False))
    return spebert_tf.compare([f"column:{name}" for name in list(data)[2:]], data, **flags)


def test_runs_exports_and_columns_are_scored_on_the_rows_that_none_has_seen(
    may, june, tmp_path, capsys
):
    spebert_tf.export_model(june, tmp_path / "shipped", format="huggingface")
    rows = [(text.upper(), label, f" {label.title()}") for text, label in ROWS]
    file = toys.write_csv(tmp_path / "new.csv", [("text", "label", "llm"), *rows])
    models = [str(may), str(june / "model"), str(tmp_path / "shipped"), "column:llm"]
    flags = [f"--input_file={file}", f"--output_file={tmp_path}/rows.csv"]
    assert run(["compare", *models, *flags, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    first, second, shipped, llm = result["models"]
    assert [m["name"] for m in result["models"]] == ["may", "june", "shipped", "column:llm"]
    assert (result["examples"], result["left_out"]) == (120, 120)
    old, new = right(may, ROWS[120:]), right(june, ROWS[120:])
    assert (first["score"], second["score"]) == pytest.approx((old.mean(), new.mean()))
    assert second["broken_rows"] == (121 + np.flatnonzero(old & ~new)).tolist() != []
    assert second["fixed"] == shipped["fixed"] == np.sum(new & ~old)
    assert second["low"] < second["difference"] < second["high"]
    assert second["bytes"] > 40_000 and second["texts_per_second"] > 0
    assert (llm["score"], llm["verdict"], llm["bytes"]) == (1, "better", None)
    with open(tmp_path / "rows.csv", newline="") as written:
        broken = [row["row"] for row in csv.DictReader(written) if row["june.change"] == "broken"]
    assert list(map(int, broken)) == second["broken_rows"]


def test_a_label_that_breaks_fails_the_pipeline_though_the_score_rises(tmp_path, capsys):
    label = ["refund"] * 100 + ["<b>other</b>"] * 400
    old = label[:400] + ["refund"] * 100
    new = ["<b>other</b>"] * 20 + label[20:]
    texts = [f"<script>alert({i})</script> is in text {i}" for i in range(500)]
    rows = [("text", "label", "old", "new"), *zip(texts, label, old, new, strict=True)]
    command = ["compare", "column:old", "column:new", "--raw_text"]
    command.append(f"--input_file={toys.write_csv(tmp_path / 'f.csv', rows)}")
    assert run([*command, f"--report_file={tmp_path}/page.html"]) == 0
    said = capsys.readouterr().out
    assert "column:new is better than column:old: accuracy +0.160" in said
    assert "worse on 'refund' (recall from 1.00 to 0.80)" in said
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;alert(19)" in page and "<script" not in page and "<b>other" not in page
    assert run([*command, "--fail_if_worse"]) == 1
    assert run([*command, "--fail_if_worse", "--tolerance=0.25"]) == 0
    assert run([*command[:2], "column:old", *command[3:], "--fail_if_worse"]) == 0


def test_a_blank_or_stray_answer_is_wrong_and_one_class_is_called_that():
    result = of_columns(list("xxyy"), list("xxxx"), ["x", None, "I cannot say", "Y"])
    assert [(m["score"], m["fixed"], m["broken"]) for m in result["models"]] == [
        (0.5, 0, 0),
        (0.5, 1, 1),
    ]
    said = " ".join(result["warnings"])
    assert "column:a predicts one class, 'x'" in said and "column:b has no answer for 1 " in said


def test_several_labels_are_read_in_each_columns_own_spelling():
    label = ["x|y", "x", "y", "x|y"] * 5
    old, new = ["x", "x", "", "x"] * 5, ['["X", "y"]', "x", "y", "x; y"] * 5
    first, second = of_columns(label, old, new)["models"]
    assert (first["score"], second["score"], second["fixed"]) == (0.5, 1, 15)
    assert second["per_class"]["y"]["difference"] == 1


def test_numbers_are_compared_by_any_score():
    truth = np.arange(40) / 7
    result = of_columns(truth, truth + 0.1, truth + [0.1, 3] * 20, metric="mae")
    _, second = result["models"]
    assert (second["difference"], second["broken"]) == (pytest.approx(1.45), 20)
    assert result["worse"] and second["verdict"] == "worse"


def test_class_ids_match_the_names_that_a_model_has_for_them(toy_encoder, tmp_path):
    layout = FileLayout.of_classes(CLASSIFIER.labels).to_json()  # As a hub classifier has.
    random_model(toy_encoder, (dataclasses.replace(CLASSIFIER, file_layout=layout),)).save(tmp_path)
    texts = [text for text, _ in ROWS[:30]]
    given = [CLASSIFIER.labels.index(own.label) for own in spebert_tf.load(tmp_path).predict(texts)]
    data = {"text": texts, "label": [0, 1, 2] * 10, "theirs": given}
    column, model = spebert_tf.compare(["column:theirs", tmp_path], data)["models"]
    assert column["score"] == model["score"] == np.mean(np.equal(given, data["label"]))


def test_only_peoples_labels_of_random_rows_count():
    data = {
        "text": [f"This is text number {i}" for i in range(6)],
        "label": list("xyxyxy"),
        "label_source": ["person"] * 4 + ["model"] * 2,
        "drawn_at_random": [0, 1, 1, 1, 0, 0],
        "llm": list("yyyyyx"),
        "rule": list("xxxxxx"),
    }
    result = spebert_tf.compare(["column:llm", "column:rule"], data)
    assert result["models"][1]["broken_rows"] == [2, 4]
    assert (result["examples"], result["models"][0]["score"]) == (3, pytest.approx(2 / 3))


def test_each_model_reads_the_columns_that_it_was_trained_on(train, tmp_path):
    rows = [(text, ROWS[-i][0], label) for i, (text, label) in enumerate(ROWS[:100], 1)]
    old = toys.write_csv(tmp_path / "old.csv", [("body", "title", "label"), *rows[:40]])
    runs = [train("run", train_file=old, text_column=name).folder for name in ("body", "title")]
    new = toys.write_csv(tmp_path / "new.csv", [("body", "title", "label"), *rows])
    result = spebert_tf.compare(runs, new)
    expected = [right(runs[i], [(row[i], row[2]) for row in rows[40:]]).mean() for i in (0, 1)]
    assert [model["score"] for model in result["models"]] == pytest.approx(expected)
    assert [m["name"] for m in result["models"]] == [f"{r.parent.name}/run" for r in runs]


def test_what_cannot_be_compared_is_refused_with_its_cause(may, toy_encoder, tmp_path, capsys):
    seen = {"text": [t for t, _ in ROWS[:60]], "label": [label for _, label in ROWS[:60]]}
    new = {"text": [t for t, _ in ROWS[60:70]], "label": [label for _, label in ROWS[60:70]]}
    for models, data, cause in (
        ([may], seen, "0 labelled rows that none of the models"),
        ([may, toy_encoder], new, "needs `spebert train` first"),
        ([may], new | {"label": list("xy") * 5}, "none of the rows' labels"),
        ([may, "column:ids"], new | {"ids": [0, 1] * 5}, "none of the rows' labels"),
        ([may, "column:label"], new, "people's labels"),
        ([may, "column:lmm"], new | {"llm": new["label"]}, "Did you mean llm"),
        ([may, "column:llm"], new | {"llm": [""] * 10}, "holds no label"),
    ):
        with pytest.raises(SpebertError, match=cause):
            spebert_tf.compare(models, data)
    assert run(["compare", str(may), str(may), "--fail_if_worse"]) == 2
    assert "--fail_if_worse needs --input_file" in capsys.readouterr().err
    file = shutil.copy(toys.DEMO / "dev.tsv", tmp_path)
    assert run(["compare", str(may), f"--input_file={file}", f"--output_file={file}"]) == 2


def test_a_continued_run_ends_against_its_start_on_rows_that_neither_learnt(may, tmp_path, capsys):
    file = toys.write_csv(tmp_path / "all.csv", [("text", "label"), *ROWS[:150]])
    command = ["train", file, f"--bert_model={may}", "--fine_tune=false", "--language=en"]
    assert run([*command, f"--output_dir={tmp_path}/next"]) == 0
    assert " may: accuracy " in capsys.readouterr().out.splitlines()[-2]
    metrics = json.loads((tmp_path / "next" / "metrics.json").read_text())
    old, new = metrics["comparison"]["models"]
    assert metrics["comparison"]["examples"] == 90
    assert old["score"] == pytest.approx(right(may, ROWS[60:150]).mean())
    assert new["score"] == pytest.approx(metrics["cv"]["accuracy"])
    assert "next against may" in (tmp_path / "next" / "comparison.html").read_text()

    test = toys.write_csv(tmp_path / "test.csv", [("text", "label"), *ROWS[:5], *ROWS[140:]])
    assert (
        run([*command, f"--output_dir={tmp_path}/next", f"--test_file={test}", "--overwrite"]) == 0
    )
    closing = json.loads((tmp_path / "next" / "metrics.json").read_text())["comparison"]
    later = spebert_tf.compare([may, tmp_path / "next"], test)
    for key in ("score", "low", "high", "per_class"):
        assert closing["models"][1][key] == later["models"][1][key]


def test_a_run_for_another_task_is_not_compared(may, train):
    texts = [text for text, _ in ROWS[60:100]]
    assert "comparison" not in train("other", texts, list("xy") * 20, bert_model=may).metrics
