"""One model answers several questions about each text."""

import collections
import csv
import dataclasses
import json
import logging
import pickle
import re

import hypothesis
import hypothesis.strategies as st
import numpy as np
import onnxruntime
import pytest

import spebert_tf
from spebert_tf import SpebertError, TrainSettings
from spebert_tf.cli.main import run
from spebert_tf.data.questionnaire import read_training_data
from spebert_tf.data.tables.table import memory_table
from spebert_tf.inference import loading
from spebert_tf.inference.backends.onnx import OnnxBackend
from spebert_tf.learning import hierarchy
from spebert_tf.models.outputs import Outputs
from spebert_tf.recipes.train import fine_tuned
from spebert_tf.trust import held_out, recalibration
from spebert_tf.trust.acceptance import LabelRule
from tests import toys
from tests.server.clients import post, serving

TREE = {"room": ("bed", "view"), "food": ("meal", "coffee", "soup"), "staff": ("guide", "waiter")}
HEADER = ("text", "area", "The issue/kind", "stars", "tags")
AREA, ISSUE, STARS, TAGS = NAMES = HEADER[1:]


def rows(count, seed=0):
    """A third of the texts name an area that is not their issue's, so the heads disagree."""
    draw = np.random.default_rng(seed)
    for index in range(count):
        area = str(draw.choice(list(TREE)))
        issue, mood = str(draw.choice(TREE[area])), int(draw.integers(2))
        said = draw.choice(TREE[draw.choice(list(TREE))]) if draw.random() < 0.3 else issue
        text = f"{area} {said} {said} {('terrible', 'lovely')[mood]} {seed} {index}"
        yield text, area, issue, round(1 + 3 * mood + draw.random(), 2), f"{area}|{'ab'[mood]}"


def write(path, own, header=HEADER):
    return toys.write_csv(path, [header, *own])


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read(own, header=HEADER, **flags):
    settings = TrainSettings(**{"label_column": ",".join(header[1:]), "language": "en"} | flags)
    return read_training_data(settings, {"train": memory_table("rows", header, list(own))})[1]


def agree(areas, issues):
    return all(issue in TREE[area] for area, issue in zip(areas, issues, strict=True))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("questions")
    gappy = [
        (t, a * (i % 4 > 0), b * (i % 3 > 0), s, g) for i, (t, a, b, s, g) in enumerate(rows(240))
    ]
    return write(folder / "train.csv", gappy), write(folder / "test.csv", rows(150, 1))


@pytest.fixture(scope="module")
def settings(quick, files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("questions") / "run"
    flags = {"label_column": ",".join(NAMES), "language": "en", "fine_tune": False}
    return quick(folder, train_file=files[0], test_file=files[1], **flags)


@pytest.fixture(scope="module")
def done(settings):
    return spebert_tf.train(settings)


TEXTS = [row[0] for row in rows(150, 1)]


def test_each_column_is_a_question_of_its_own_kind_and_a_blank_is_no_answer(done):
    spec = spebert_tf.load(done.folder).spec
    assert [head.kind for head in spec.heads] == ["softmax", "softmax", "regression", "sigmoid"]
    assert [head.parent for head in spec.heads] == [None, AREA, None, None]
    metrics = json.loads((done.folder / "metrics.json").read_text())
    assert [metrics[name]["cv"]["examples"] for name in NAMES] == [180, 160, 240, 240]
    assert metrics[AREA]["test"]["accuracy"] > 0.6 and metrics[STARS]["test"]["pearson"] > 0.5
    report = (done.folder / "report.html").read_text()
    assert re.findall(r'id="question-\d">(.*)<', report) == list(NAMES)


def test_a_lower_label_teaches_the_blank_above_it(done):
    kept, _ = spebert_tf.load(done.folder).training_rows.whole_examples(AREA)
    expected = {r[0]: r[1] for i, r in enumerate(rows(240)) if i % 4 or i % 3}
    assert {example.texts[0]: example.answer for example in kept} == expected


def test_the_held_out_answers_that_promises_rest_on_keep_the_hierarchy(done):
    said = {
        (r["head"], r["id"]): r["prediction"] for r in toys.read_tsv(done.folder / "eval/cv.tsv")
    }
    both = [row for head, row in said if head == ISSUE and (AREA, row) in said]
    assert len(both) == 120
    assert agree([said[AREA, row] for row in both], [said[ISSUE, row] for row in both])


def test_predict_gives_each_questions_columns_from_one_encoding(done, files, tmp_path, monkeypatch):
    embed, calls = OnnxBackend.embed, []
    monkeypatch.setattr(OnnxBackend, "embed", lambda *own: calls.append(1) or embed(*own))
    flags = [f"--model_dir={done.folder}", f"--input_file={files[1]}", "--min_precision=0.6"]
    assert run(["predict", *flags, f"--output_file={tmp_path}/all.csv", "--none_label=none"]) == 0
    assert len(calls) == 1
    assert (
        run(
            [
                "predict",
                *flags,
                f"--output_file={tmp_path}/one.csv",
                f"--head={AREA}",
                "--none_label=none",
            ]
        )
        == 0
    )
    every, one = read_csv(tmp_path / "all.csv"), read_csv(tmp_path / "one.csv")
    for name in ("prediction", "p_food", "accepted", "familiarity"):
        assert [row[f"area.{name}"] for row in every] == [row[name] for row in one]
    assert {"stars.low", "tags.accepted_labels", "tags.p_a"} <= every[0].keys()
    rejected = [row for row in every if row["area.prediction"] == "none"]
    assert rejected and all(
        row[f"{ISSUE}.prediction"] == "none" or row[f"{ISSUE}.accepted"].lower() == "true"
        for row in rejected
    )


def test_no_answer_contradicts_its_parent_in_any_back_end(done):
    model = loading.open_model(str(done.folder))
    heads = tuple(dataclasses.replace(h, parent=None, children=None) for h in model.spec.heads)
    free = dataclasses.replace(model, spec=dataclasses.replace(model.spec, heads=heads))

    def answers(model, on_tensorflow):
        found = loading.predictor_for(model, "builtin", on_tensorflow=on_tensorflow).predict(TEXTS)
        return [[row[name].label for row in found] for name in (AREA, ISSUE)]

    assert not agree(*answers(free, False))
    assert agree(*(nested := answers(model, False))) and nested == answers(model, True)
    gold = [row[2] for row in rows(150, 1)]
    assert done.metrics[ISSUE]["test"]["accuracy"] == pytest.approx(
        np.mean(np.equal(gold, nested[1]))
    )


def test_evaluate_scores_the_questions_that_a_file_answers(done, files, tmp_path, capsys):
    flags = ["evaluate", f"--model_dir={done.folder}", "--json"]
    assert run([*flags, f"--input_file={files[1]}", f"--report_file={tmp_path}/r.html"]) == 0
    scores = json.loads(capsys.readouterr().out)
    for name, own in scores.items():
        assert own[own["metric"]] == pytest.approx(done.metrics[name]["test"][own["metric"]], 1e-4)
    partial = write(tmp_path / "p.csv", [row[:2] for row in rows(150, 1)], HEADER[:2])
    assert run([*flags, f"--input_file={partial}"]) == 0
    assert json.loads(capsys.readouterr().out) == {AREA: scores[AREA]}
    assert run([*flags, f"--input_file={partial}", f"--head={ISSUE}"]) != 0  # It guesses no column.
    labels = {AREA: [row[1] for row in rows(150, 1)]}
    assert (
        spebert_tf.load(done.folder).evaluate(TEXTS, labels)[AREA]["accuracy"]
        == scores[AREA]["accuracy"]
    )


def test_a_calibrated_exports_own_graphs_keep_the_hierarchy(done, tmp_path):
    skewed = [row for i, row in enumerate(rows(900, 2)) if row[2] in ("bed", "soup") or i % 6 == 0]
    texts, *columns = zip(*skewed, strict=True)
    spebert_tf.export_model(done.folder, tmp_path / "onnx", format="onnx")
    promised = spebert_tf.calibrate(
        tmp_path / "onnx", tmp_path / "new", texts, dict(zip(NAMES, columns, strict=True))
    )
    assert all("a guarantee" in promised[name]["promise"]["standing"] for name in NAMES)
    model = spebert_tf.load(tmp_path / "new")
    vectors = model.vectors([(text,) for text in TEXTS])[:, 0]
    found = []
    for name, file in ((AREA, "head_area.onnx"), (ISSUE, "head_The%20issue%2Fkind.onnx")):
        (chances,) = onnxruntime.InferenceSession(tmp_path / "new" / file).run(
            None, {"vectors": vectors}
        )
        found.append([model.labels(name)[index] for index in chances.argmax(axis=1)])
    assert agree(*found) and found[1] == [p.label for p in model.predict(TEXTS, head=ISSUE)]


def test_a_promise_about_a_lower_question_holds_19_times_in_20(done):
    texts, _, issues, *_ = zip(*rows(3000, 3), strict=True)
    traffic = Outputs.joined(spebert_tf.load(done.folder).infer(texts, head=ISSUE), vectors=False)
    traffic, draw = traffic.replace(gold=traffic.question.encode(issues)), np.random.default_rng(0)
    precision = round(float(np.mean(traffic.predicted == traffic.gold)) + 0.05, 2)
    outcomes = []
    for _ in range(60):
        sample = traffic.take(draw.choice(len(traffic), 400, replace=False))
        head = held_out.on_traffic(sample, none_label=None, keeps_answers=True).head
        served = traffic.replace(head=head, values=recalibration.applied(head, traffic.raw))
        assert (served.predicted == traffic.predicted).all()
        outcomes.append(LabelRule(head.calibration, precision).outcome(served)["precision"])
    given = [own for own in outcomes if own is not None]
    assert len(given) >= 15 and sum(own < precision for own in given) <= 3


def test_a_saved_model_answers_every_question_and_a_hub_folder_one(done, tmp_path):
    spebert_tf.export_model(done.folder, tmp_path / "saved")
    import tensorflow as tf

    served = tf.saved_model.load(str(tmp_path / "saved")).signatures["serving_default"]
    found = served(text=tf.constant(TEXTS))
    assert agree(*(found[f"{name}.label"].numpy().astype(str) for name in (AREA, ISSUE)))
    for head, message in ((None, "--head"), (ISSUE, "keep to those")):
        with pytest.raises(SpebertError, match=message):
            spebert_tf.export_model(done.folder, tmp_path / "hub", format="huggingface", head=head)
    spebert_tf.export_model(done.folder, tmp_path / "hub", format="huggingface", head=AREA)


def test_the_server_and_explanations_answer_by_question(done):
    model = spebert_tf.load(done.folder)
    with serving(model, none_label="none") as url:
        every = post(f"{url}/predict", inputs=TEXTS[0], explain=True)
        assert list(every) == list(NAMES) and all("evidence" in own[0] for own in every.values())
        assert post(f"{url}/predict", inputs=TEXTS[0], explain=True, head=STARS) == every[STARS]
        assert len(post(f"{url}/predict", inputs=[[text] for text in TEXTS[:3]])) == 3
    (explained,) = model.predict(TEXTS[0], explain=True)
    assert all(row.label in TREE for row in explained[AREA].nearest)
    assert all(isinstance(row.label, float) for row in explained[STARS].nearest)


def test_summarize_gives_each_question_and_crosses_two(done, tmp_path):
    model = spebert_tf.load(done.folder)
    files = {name: str(tmp_path / f"{name}.csv") for name in ("output_file", "sample_file")}
    found = spebert_tf.summarize(model, TEXTS, by=AREA, report_file=f"{tmp_path}/s.html", **files)
    assert list(found) == list(NAMES) and not found[AREA]["groups"]
    areas = [own.label for own in model.predict(TEXTS, head=AREA, none_label="(no label)")]
    assert {k: v["rows"] for k, v in found[STARS]["groups"].items()} == collections.Counter(areas)
    assert found[TAGS] == spebert_tf.summarize(model, TEXTS, by=AREA, head=TAGS)
    assert {row["question"] for row in read_csv(files["output_file"])} == set(NAMES)
    truth, drawn = {row[0]: row for row in rows(150, 1)}, read_csv(files["sample_file"])
    filled = [own | dict(zip(HEADER, truth[own["text"]], strict=True)) for own in drawn]
    sample = write(tmp_path / "filled.csv", [own.values() for own in filled], list(drawn[0]))
    checked = spebert_tf.summarize(model, TEXTS, by=AREA, labelled=sample)
    assert {own["method"] for own in checked.values()} == {"labelled_sample"}
    food = checked[AREA]["shares"]["food"]
    assert food["low"] <= np.mean([row[1] == "food" for row in truth.values()]) <= food["high"]


def test_a_student_answers_every_question_and_is_compared_on_each(done, files, tmp_path):
    result = spebert_tf.distill(done.folder, tmp_path / "student")
    found = spebert_tf.load(tmp_path / "student").predict(TEXTS, min_precision=0.5)
    assert agree(*([row[name].label for row in found] for name in (AREA, ISSUE)))
    assert result[AREA]["agreement"] > 0.6 and result[STARS]["agreement"] > 0.6
    written = {"report_file": f"{tmp_path}/c.html", "output_file": f"{tmp_path}/c.csv"}
    compared = spebert_tf.compare([done.folder, tmp_path / "student"], files[1], **written)
    for name in NAMES:
        scores = [result[name][who]["score"] for who in ("teacher", "student")]
        assert compared[name]["models"][0]["score"] == pytest.approx(scores[0], abs=1e-4)
    assert len(read_csv(written["output_file"])) == 4 * 150


def test_the_classifier_takes_several_outputs_of_any_type(toy_encoder):
    own = list(rows(120))
    y = [
        [row[1] if i % 5 else (None, " ")[i % 2], int(row[3] > 3) + 7] for i, row in enumerate(own)
    ]
    texts = [row[0] for row in own]
    fitted = spebert_tf.TextClassifier(str(toy_encoder), fine_tune=False).fit(texts, y)
    assert [classes.tolist() for classes in fitted.classes_] == [sorted(TREE), [7, 8]]
    assert [chances.shape for chances in fitted.predict_proba(texts[:5])] == [(5, 3), (5, 2)]
    predicted = pickle.loads(pickle.dumps(fitted)).predict(texts)
    right = [a in (None, " ", b) and c == d for (a, c), (b, d) in zip(y, predicted, strict=True)]
    assert fitted.score(texts, y) == pytest.approx(np.mean(right)) and np.mean(right) > 0.4


def test_fine_tuning_teaches_every_head_and_resumes(settings, tmp_path, monkeypatch):
    flags = {"fine_tune": True, "max_steps": 6, "learning_rate": 3e-3, "output_dir": tmp_path / "a"}
    whole = spebert_tf.train(own := dataclasses.replace(settings, **flags))
    own = dataclasses.replace(own, output_dir=tmp_path / "b")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(fine_tuned, "_refit", lambda *_: 1 / 0)
        spebert_tf.train(own)
    assert toys.largest_difference(whole.folder, spebert_tf.train(own).folder) < 1e-4
    found = spebert_tf.load(whole.folder).predict(TEXTS, head=ISSUE)
    right = np.mean([p.label == row[2] for p, row in zip(found, rows(150, 1), strict=True)])
    assert whole.metrics[ISSUE]["test"]["accuracy"] == pytest.approx(right)


def test_one_question_can_tune_the_encoder_for_the_others(settings, files, tmp_path):
    flags = {"fine_tune": True, "num_train_epochs": 2, "tuned_question": STARS, "keep": "best"}
    flags |= {"dev_file": files[1], "test_file": None, "output_dir": tmp_path}
    metrics = spebert_tf.train(dataclasses.replace(settings, **flags)).metrics
    assert all(own["dev"]["examples"] == 150 for own in metrics.values())


def test_each_question_learns_from_its_own_machines_column(quick, tmp_path):
    header = ("text", "area", "area.machine_label", "issue", "issue.machine_label")
    own = [(t, a * (i < 60), a, b * (i < 50), b) for i, (t, a, b, *_) in enumerate(rows(300))]
    flags = {"label_column": "area,issue", "fine_tune": False, "language": "en"}
    file = write(tmp_path / "rows.csv", own, header)
    metrics = spebert_tf.train(quick(tmp_path / "run", train_file=file, **flags)).metrics
    assert [metrics[name]["machine"]["examples"] for name in metrics] == [60, 50]
    file = write(tmp_path / "asked.csv", [row[::2] for row in own], header[::2])
    metrics = spebert_tf.train(quick(tmp_path / "asked", train_file=file, **flags)).metrics
    assert [list(own) for own in metrics.values()] == [["agreement"]] * 2


def test_faults_name_their_question(quick, tmp_path):
    with pytest.raises(SpebertError, match=r"aera is not a column. Did you mean area"):
        read(rows(40), label_column="aera,stars")
    with pytest.raises(SpebertError, match="'area' for only 6 distinct texts"):
        read((t, a * (i < 6), *rest) for i, (t, a, *rest) in enumerate(rows(40)))
    with pytest.raises(SpebertError, match="an answer to 'area'"):
        read((t, "", *rest) for t, _, *rest in rows(40))
    file = write(tmp_path / "rows.csv", rows(80))
    with pytest.raises(SpebertError, match="hierarchy"):
        flags = {"label_column": ",".join(NAMES), "positive_label": "bed", "fine_tune": False}
        spebert_tf.train(quick(tmp_path / "run", train_file=file, **flags))


def test_zeros_and_ones_stay_one_question_and_further_columns_are_pointed_out(caplog):
    marks = [(row[0], i % 2, i % 3 // 2) for i, row in enumerate(rows(40))]
    assert read(marks, ("text", "a", "b")).question.labels == ("a", "b")
    assert list(read(marks, ("text", "a", "b"), problem_type="single_label").each) == ["a", "b"]
    with caplog.at_level(logging.INFO):
        assert not read(rows(60), label_column="area").each
    assert "--label_column='area,The issue/kind,stars,tags'" in caplog.text


def test_a_number_that_judges_the_text_is_pointed_out_with_the_labels(caplog):
    own = [(*row[:4], i * 7 % 30) for i, row in enumerate(rows(60))]
    header = ("text", "topic", "detail", "Urgency", "weight")
    with caplog.at_level(logging.INFO):
        read(own, header, label_column="topic")
    assert "--label_column=topic,detail,Urgency\n" in caplog.text
    with pytest.raises(SpebertError, match=r"--label_column=topic,category,Urgency(\n|$)"):
        read(own, ("text", "topic", "category", *header[3:]), label_column=None)


@pytest.mark.parametrize("both", [(), ("vip, legal",)])
def test_an_empty_list_is_none_of_the_tags_however_common(both):
    cells = (*["[]"] * 4, "vip", "legal", *both)
    own = [(*row[:2], cells[i % len(cells)]) for i, row in enumerate(rows(60))]
    tags = read(own, ("text", "area", "flags")).each["flags"]
    assert tags.question.several and tags.question.labels == ("legal", "vip")
    assert [not e.answer for e in tags.splits["train"].examples] == [r[2] == "[]" for r in own]


def test_blank_tags_are_pointed_out_unless_the_file_can_say_none(caplog):
    for none, is_said in (("[]", False), ("", True)):
        own = [(r[0], r[1], (r[4], r[4], "", none)[i % 4]) for i, r in enumerate(rows(60))]
        read(own, ("text", AREA, TAGS))
        assert ("'tags' is blank in 30 rows" in caplog.text) == is_said


def test_peoples_tags_and_a_machines_may_have_other_separators_and_names_in_another_case():
    header = ("text", "Area", "Tags", "area.machine_label", "tags.machine_label")
    own = [
        (text, area * (i < 30), tags.replace("|", ", ") * (i < 30), area, tags)
        for i, (text, area, *_, tags) in enumerate(rows(90))
    ]
    examples = read(own, header, label_column="area, tags").each["Tags"].splits["train"].examples
    assert [e.answer for e in examples] == [tuple(sorted(row[4].split("|"))) for row in own]
    only_asked = [(row[0], *row[3:]) for row in own], (header[0], *header[3:])
    assert list(read(*only_asked, label_column="Area, Tags").each) == ["area", "tags"]
    with pytest.raises(SpebertError, match="--label_column=area,tags for the machine's"):
        read(*only_asked, label_column=None)


def test_a_question_is_named_as_loosely_as_its_column_was(done, files):
    model = spebert_tf.load(done.folder)
    assert model.predict(TEXTS[:2], head="the_issue_kind") == model.predict(TEXTS[:2], head=ISSUE)
    assert spebert_tf.summarize(model, TEXTS, by="Area", head="STARS")["groups"].keys() >= {*TREE}
    asked = spebert_tf.compare([done.folder], files[1], label_column="Stars, AREA")
    assert list(asked) == [AREA, STARS]


def test_a_column_that_nobody_filled_in_is_left_out(done, tmp_path):
    own = [(text, area, "", "", "") for text, area, *_ in rows(150, 1)]
    file, model = write(tmp_path / "some.csv", own), spebert_tf.load(done.folder)
    assert list(spebert_tf.compare([done.folder], file)) == [AREA]
    assert list(model.evaluate(TEXTS, {"Area": [r[1] for r in own], STARS: [None] * 150})) == [AREA]
    summaries = spebert_tf.summarize(model, TEXTS, labelled=file)
    assert [name for name in NAMES if summaries[name]["method"] == "labelled_sample"] == [AREA]
    flags = {"format": "onnx", "quantize": "int8", "eval_file": file}
    spebert_tf.export_model(done.folder, tmp_path / "int8", **flags)
    costs = json.loads((tmp_path / "int8/export.json").read_text())["costs"]
    assert [cost["question"] for cost in costs] == [AREA]


@pytest.mark.parametrize("is_drawn", [False, True])
def test_tags_that_are_blank_where_none_applies_narrow_no_interval(done, tmp_path, is_drawn):
    own = [(r[0], r[1], "room" * (r[1] == "room"), n) for n, r in enumerate(rows(150, 1), 1)]
    file = write(tmp_path / "all.csv", [row[:3] for row in own], ("text", AREA, TAGS))
    if is_drawn:
        file = write(
            tmp_path / "drawn.csv", [(n, t, g) for t, _, g, n in own], ("row", "text", TAGS)
        )
    room = spebert_tf.summarize(done.folder, TEXTS, labelled=file, head=TAGS)["shares"]["room"]
    assert room["low"] <= np.mean([row[1] == "room" for row in own]) <= room["high"]


def test_a_promise_that_cannot_be_kept_names_its_question(done, caplog):
    spebert_tf.load(done.folder).predict(TEXTS[:1], min_precision=0.9987)
    assert f"For the question '{ISSUE}': Nothing is accepted" in caplog.text


def test_a_lower_label_that_no_row_places_is_pointed_out(settings, tmp_path, caplog):
    file = write(tmp_path / "rows.csv", [(t, a * (b != "soup"), b, *r) for t, a, b, *r in rows(90)])
    flags = {"train_file": file, "test_file": None, "label_column": f"{AREA},{ISSUE}"}
    spebert_tf.train(dataclasses.replace(settings, output_dir=tmp_path / "run", **flags))
    assert "they may come with any: 'soup'. Fill" in caplog.text


def nestings(pairs):
    return hierarchy.find_nestings(
        read([(f"text {i}", *own) for i, own in enumerate(pairs)], ("text", "upper", "lower")).each
    )


def test_a_hierarchy_allows_a_few_strays_and_a_label_that_all_share():
    pairs = [row[1:3] for row in rows(200)] + [("room", "soup")] + [(a, "other") for a in TREE] * 5
    parent, children = nestings(pairs)["lower"]
    assert parent == "upper"
    assert children == {area: sorted([*own, "other"]) for area, own in TREE.items()}


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.97, 0.03)])
def test_unrelated_columns_are_no_hierarchy(shares):
    draw = np.random.default_rng(0)
    for labels in (4, 60):
        upper, lower = draw.choice(["no", "maybe"], 200, p=shares), draw.integers(labels, size=200)
        assert not nestings(zip(upper.tolist(), map("l{}".format, lower), strict=True))


@hypothesis.given(st.integers(0, 1000))
def test_nesting_changes_only_the_rows_that_contradict(seed):
    draw = np.random.default_rng(seed)
    logits, allowed = draw.normal(size=(20, 6)), draw.random((20, 6)) < 0.3
    allowed[:, 0] = True
    found = hierarchy.nested(logits, allowed)
    assert (found.argmax(axis=1) == np.where(allowed, logits, -9).argmax(axis=1)).all()
    is_clear = np.where(allowed, logits, -9).max(1) > np.where(allowed, -9, logits).max(1) + 0.01
    assert (found[is_clear] == logits[is_clear]).all()


@hypothesis.settings(max_examples=15)
@hypothesis.given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=20, max_size=20))
def test_each_answer_stays_with_its_row_whatever_is_blank(gaps):
    gaps = [(True, True)] * 20 + gaps
    own = [(r[0], r[1] * a, r[4] * b) for r, (a, b) in zip(rows(40), gaps, strict=True)]
    data = read(own, ("text", AREA, TAGS))
    for column, each in enumerate(data.each.values(), 1):
        found = {e.texts[0]: set(e.labels) for e in each.splits["train"].examples}
        assert found == {row[0]: set(row[column].split("|")) for row in own if row[column]}
    assert len(data.splits["train"].examples) == sum(map(any, gaps))
