"""Promises are kept to the rows that they are about: texts like the held-out ones, cut alike."""

import csv
import io
import tracemalloc

import numpy as np
import pytest
import requests

import spebert_tf
from spebert_tf.cli.main import run as cli
from spebert_tf.inference import tables
from spebert_tf.learning.folds import repeats
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.calibration import Calibration, FamiliarityRule
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust import drift, held_out
from tests.inference.models import random_model
from tests.server.clients import post, serving
from tests.trust.test_traffic import FOREIGN, TOPICS, known, rows_of, written

RULE = FamiliarityRule(1.0, 0.0, 0.5)
HEAD = HeadSpec("h", "regression", False, calibration=Calibration("dev", familiarity=RULE))
USUAL = known(60, 7)
DRIFTED = USUAL[::2] + rows_of(FOREIGN, "fit", 200, 7)  # The usual texts come first.
PROMISES = {"min_precision": 0.8, "min_recall": 0.8, "positive_label": "late"}


def texts_of(rows):
    return [text for text, _ in rows]


def simulated(head, marks, unfamiliar):
    own = {"familiarity": np.where(unfamiliar, 0.1, 0.9), "marks": marks}
    own["repeats"] = repeats(np.unique(marks, return_inverse=True)[1])
    return Outputs.of(head, np.zeros(len(marks)), gold=np.zeros(len(marks)), **own)


def traffic(head, rows, share, random, copies="none"):
    marks, unfamiliar = random.integers(100, 2**62, rows), random.random(rows) < share
    recurs = random.random(rows) < (0 if copies == "none" else 0.6)
    marks[recurs] = random.integers(0, 30 if copies == "thirty familiar" else 1, recurs.sum())
    unfamiliar[recurs] = copies == "one unfamiliar"
    return simulated(head, marks, unfamiliar)


def tallied(rows):
    tally = drift.Census(rows.head)
    tally.add(rows)
    return tally


@pytest.mark.parametrize("share", [0.1, 0.7])
@pytest.mark.parametrize("copies", ["none", "one unfamiliar", "one familiar", "thirty familiar"])
def test_traffic_like_the_sample_raises_no_alarm(share, copies):
    random, alarms = np.random.default_rng(0), 0
    for _ in range(40):
        sample = traffic(HEAD, 200, share, random, copies)
        head = held_out._with_figures(sample)
        later = traffic(head, 4000, share, random, copies)
        alarms += any(tallied(later.take(slice(rows))).has_drifted for rows in (40, 4000))
        watch = drift.Watch(head)
        assert not any(watch.add(later.take(slice(at, at + 200))) for at in range(0, 4000, 200))
    assert alarms <= 1


def test_a_long_watch_stays_quiet_after_a_lucky_sample_and_then_follows_a_drift():
    random = np.random.default_rng(0)
    lucky = simulated(HEAD, np.arange(200), np.arange(200) < 12)  # 6%, where the truth is 10%.
    head = held_out._with_figures(lucky)
    watch, rows = drift.Watch(head), traffic(head, 500_000, 0.1, random)
    assert not any(watch.add(rows.take(slice(at, at + 50))) for at in range(0, len(rows), 50))
    assert len(watch._recent) <= 1000
    assert watch.add(traffic(head, 120, 0.5, random))
    assert all(watch.add(traffic(head, 20, 0.5, random)) for _ in range(200))
    assert not watch.add(traffic(head, 150, 0.1, random))


def test_copies_hide_no_drift_and_a_tally_does_not_grow():
    random = np.random.default_rng(0)
    head = held_out._with_figures(traffic(HEAD, 200, 0.1, random))
    assert tallied(traffic(head, 500, 0.35, random, "one familiar")).has_drifted
    assert tallied(simulated(head, np.arange(12), np.arange(12) < 8)).has_drifted
    assert len(tallied(traffic(head, 50_000, 0.1, random))) < 10_000


@pytest.fixture(scope="module")
def run(toy_encoder, tmp_path_factory):
    own = {"bert_model": toy_encoder, "output_dir": tmp_path_factory.mktemp("drift") / "run"}
    settings = spebert_tf.TrainSettings(**own, fine_tune=False, max_seq_length=48)
    return spebert_tf.train(settings, *zip(*known(40, 0), strict=True)).folder


@pytest.mark.parametrize("to_file", [True, False])
def test_no_row_of_a_drifted_file_is_accepted(run, tmp_path, monkeypatch, capsys, caplog, to_file):
    monkeypatch.setattr(tables, "EXAMPLES_AT_ONCE", 30)

    def predicted(rows):
        flags = [f"--model_dir={run}", written(tmp_path / "in.csv", rows)]
        flags += [f"--{name}={value}" for name, value in PROMISES.items()]
        assert cli(["predict", *flags, *[f"--output_file={tmp_path}/new/out.tsv"] * to_file]) == 0
        text = (tmp_path / "new/out.tsv").read_text() if to_file else capsys.readouterr().out
        found = list(csv.DictReader(io.StringIO(text), delimiter="\t"))
        assert [row["text"] for row in found] == texts_of(rows)
        return [{row[name].lower() for row in found} for name in ("accepted", "flagged")]

    assert predicted(USUAL + DRIFTED[-1:] * 500) == [{"true", "false"}] * 2
    assert "unlike" not in caplog.text
    assert predicted(DRIFTED) == [{"false"}, {"true"}]
    assert "no row is accepted and every row is flagged" in caplog.text


def test_the_rows_of_a_file_wait_on_disk():
    chunk = tables.Answers.of(Outputs.of(HEAD, np.zeros(100)))
    tracemalloc.start()
    held = tables._held_back((([[str(i) * 100_000]], [chunk]) for i in range(100)), None)
    assert sum(1 for _ in held) == 100
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3_000_000  # All of them take 19 MB.


def test_a_call_evaluate_and_calibrate_agree_about_drift(run, tmp_path):
    model = spebert_tf.load(run)
    found = model.predict(texts_of(DRIFTED), **PROMISES)
    assert {(p.accepted, p.flagged, p.drifted) for p in found} == {(False, True, True)}
    scores = model.evaluate(*zip(*DRIFTED, strict=True), **PROMISES)
    assert (scores["accepted"]["0.8"]["share"], scores["flagged"]["share"]) == (0, 1)
    assert scores["promise"]["drifted"]
    share = np.mean([p.accepted for p in model.predict(texts_of(USUAL), **PROMISES)])
    scores = model.evaluate(*zip(*USUAL, strict=True), **PROMISES)
    assert scores["accepted"]["0.8"]["share"] == share > 0.5

    sample = known(30, 8) + rows_of(FOREIGN, "none", 200, 8)
    spebert_tf.calibrate(run, tmp_path / "live", *zip(*sample, strict=True), none_label="none")
    restored = spebert_tf.load(tmp_path / "live").predict(texts_of(DRIFTED), min_precision=0.8)
    assert sum(p.accepted for p in restored) > 50


def test_calls_of_one_text_are_judged_together(run):
    model = spebert_tf.load(run)
    assert not any(model.predict(text, **PROMISES)[0].drifted for text in texts_of(USUAL[:30]))
    for text in texts_of(DRIFTED[-50:]):
        model.predict(text, **PROMISES)
    assert not any(p.accepted for p in model.predict(texts_of(USUAL[:5]), **PROMISES))
    assert any(p.accepted for p in model.predict(texts_of(USUAL), **PROMISES))


def test_the_server_follows_its_recent_requests(run):
    def firsts(rows, **more):
        inputs = [[text] for text in texts_of(rows)]
        return [first for first, *_ in post(f"{url}/predict", inputs=inputs, **more)]

    def gauge():
        lines = requests.get(f"{url}/metrics").text.splitlines()
        return next(float(x.split()[-1]) for x in lines if x.startswith("spebert_drifted{"))

    with serving(spebert_tf.load(run), max_batch_tokens=200) as url:
        assert any(first["accepted"] for first in firsts(USUAL, **PROMISES)) and gauge() == 0
        small = firsts(USUAL[:6] + DRIFTED[-10:], **PROMISES)  # Too few for the watch.
        assert all(first["drifted"] for first in small) and gauge() == 0
        assert not any(first["accepted"] for first in firsts(DRIFTED[:200], **PROMISES))
        (first,) = firsts(USUAL[:1], **PROMISES)
        assert (first["accepted"], first["flagged"], first["drifted"]) == (False, True, True)
        assert gauge() == 1
        assert set(firsts(known(60, 9))[0]) == {"label", "score"}
        assert any(first["accepted"] for first in firsts(USUAL[:9], **PROMISES)) and gauge() == 0


def test_a_model_without_references_takes_them_from_the_sample_and_withholds_intervals(
    toy_encoder, tmp_path
):
    random_model(toy_encoder, (HeadSpec("n", "regression", False),), pooling="mean").save(
        tmp_path / "bare"
    )
    texts = texts_of(known(40, 0))
    for _ in range(2):
        numbers = np.arange(120) % 5
        spebert_tf.calibrate(tmp_path / "bare", tmp_path / "live", texts, numbers, overwrite=True)
    model = spebert_tf.load(tmp_path / "live")
    assert all(p.interval for p in model.predict(texts_of(USUAL), min_precision=0.8))
    assert not any(p.interval for p in model.predict(texts_of(DRIFTED), min_precision=0.8))


def lengthened(rows, times, ending=""):
    return [(" ".join([text] * times) + ending, label) for text, label in rows]


def test_a_cut_text_is_marked_counted_and_not_accepted(run, tmp_path, caplog):
    cut = lengthened(USUAL[:10], 8, f" {TOPICS['late']}" * 100)
    found = spebert_tf.load(run).predict(texts_of(cut), **PROMISES)
    assert {(p.truncated, p.accepted, p.flagged) for p in found} == {(True, False, True)}
    flags = f"--model_dir={run}", written(tmp_path / "in.csv", USUAL + cut), "--min_precision=0.8"
    assert cli(["predict", *flags]) == 0
    assert "10 of 190 rows were cut unlike the held-out texts" in caplog.text
    with serving(spebert_tf.load(run), min_precision=0.8) as url:
        long, short = post(f"{url}/predict", inputs=[[cut[0][0]], [USUAL[0][0]]])
        assert "spebert_truncated_inputs_total 1.0" in requests.get(f"{url}/metrics").text
    assert long[0]["truncated"] and not long[0]["accepted"] and "truncated" not in short[0]


@pytest.mark.parametrize(("cut", "is_covered"), [(120, True), (12, False)])
def test_cut_texts_are_accepted_if_the_sample_was_cut_alike(run, tmp_path, cut, is_covered):
    sample = known(40, 3)
    sample = lengthened(sample[:cut], 8) + sample[cut:]
    spebert_tf.calibrate(run, tmp_path / "live", *zip(*sample, strict=True))
    model = spebert_tf.load(tmp_path / "live")
    alike, longer = (
        model.predict(texts_of(lengthened(USUAL[::9], times)), min_precision=0.8)
        for times in (8, 80)
    )
    assert all(p.truncated for p in alike) and any(p.accepted for p in alike) == is_covered
    assert not any(p.accepted for p in longer)
