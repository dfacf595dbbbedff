"""Data frames go in as files do, and come out with a file's columns."""

import json

import pandas as pd
import polars as pl
import pytest

import spebert_tf
from spebert_tf import SpebertError
from spebert_tf.cli.main import run
from tests import toys

TEXTS, LABELS = map(list, zip(*toys.demo_rows(), strict=True))
LIBRARIES = pytest.mark.parametrize("Frame", [pd.DataFrame, pl.DataFrame])


def columns(start, stop):
    rows = slice(start, stop)
    return {"id": list(range(start, stop)), "mood": LABELS[rows], "message": TEXTS[rows]}


@LIBRARIES
def test_a_frame_trains_and_scores_as_its_lists_do(Frame, train, may):
    trained = train("frame", Frame(columns(0, 60)), label_column="mood")
    assert toys.largest_difference(trained.folder, may) == 0
    model, new = spebert_tf.load(trained.folder), Frame(columns(60, 120))
    scores = model.evaluate(new)
    assert scores == model.evaluate(TEXTS[60:120], LABELS[60:120])
    result = spebert_tf.compare([may, trained.folder], new, label_column="mood")
    assert result["models"][1]["score"] == pytest.approx(scores["accuracy"])
    assert type(result["rows"]) is Frame
    assert list(result["rows"].columns) == ["row", "text", "label", "may", "frame", "frame.change"]


@LIBRARIES
def test_predictions_have_the_columns_that_the_command_writes(Frame, may, tmp_path):
    data = {"prediction": [7, 8, 9], "note": [TEXTS[70], None, TEXTS[71]], "text": list("abc")}
    (tmp_path / "in.jsonl").write_text(pl.DataFrame(data).write_ndjson())
    flags = [f"--input_file={tmp_path}/in.jsonl", f"--output_file={tmp_path}/out.jsonl"]
    flags += [f"--model_dir={may}", "--text_column=note", "--min_precision=0.6"]
    assert run(["predict", *flags]) == 0
    written = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    frame = spebert_tf.load(may).predict(Frame(data), text_column="note", min_precision=0.6)
    assert type(frame) is Frame and list(frame.columns) == list(written[0])
    assert (frame if Frame is pl.DataFrame else pl.from_pandas(frame)).to_dicts() == written


def test_a_pandas_frame_keeps_its_index_and_types(may):
    data = pd.DataFrame({"text": TEXTS[:3], 5: pd.to_datetime(["2025-01-01"] * 3)}, index=[9, 2, 2])
    before, model = data.copy(), spebert_tf.load(may)
    frame = model.predict(data)
    assert frame.index.tolist() == [9, 2, 2] and frame["5"].dtype == data[5].dtype
    assert frame["prediction"].tolist() == [own.label for own in model.predict(TEXTS[:3])]
    assert data.equals(before)
    assert list(model.predict(data[:0]).columns) == list(frame.columns)


@LIBRARIES
def test_several_labels_go_in_and_come_out_as_lists(Frame, train):
    tags = [[label, "long"] if len(t) > 40 else [label] for t, label in toys.demo_rows()[:60]]
    model = spebert_tf.load(train("tags", Frame({"text": TEXTS[:60], "labels": tags})).folder)
    frame = model.predict(Frame({"text": TEXTS[60:70]}), explain=True)
    assert "long" in model.labels() and "evidence" in frame.columns
    assert list(map(tuple, frame["prediction"])) == [p.labels for p in model.predict(TEXTS[60:70])]


def test_a_frame_in_the_wrong_place_is_not_printed(may):
    data, model = pd.DataFrame(columns(0, 9)), spebert_tf.load(may)
    for call, cause in (
        (lambda: spebert_tf.train(data), "settings first"),
        (lambda: spebert_tf.TrainSettings(train_file=data), "not a DataFrame"),
        (lambda: spebert_tf.compare(data, [may]), "list of the models"),
        (lambda: model.evaluate(data, LABELS[:9]), "holds its labels too"),
        (lambda: model.predict(data[["id", "id"]]), "one name"),
        (lambda: spebert_tf.compare([may], pl.LazyFrame(columns(0, 9))), "lazy frame"),
    ):
        with pytest.raises(SpebertError, match=cause) as error:
            call()
        assert TEXTS[0][:10] not in str(error.value)
