"""A model of aspects, from training to its exports, and the three forms of its arithmetic."""

import csv
import dataclasses
import importlib.resources
import json

import numpy as np
import onnxruntime
import pandas
import pytest

import spebert_tf
from spebert_tf import SpebertError, TrainSettings
from spebert_tf.cli.main import run
from spebert_tf.data.questions.aspects import Aspects, pair_of
from spebert_tf.inference import loading
from spebert_tf.learning import aspects as fitting
from spebert_tf.models.hub.encoders import open_encoder
from spebert_tf.models.onnx import runtime
from spebert_tf.models.stored.aspects import AspectWeights
from spebert_tf.text import clauses
from spebert_tf.text.batches import make_batch
from spebert_tf.text.features import Featurizer, Tokens
from tests import toys
from tests.server.clients import post, serving

TOPICS, WORDS = ("food", "room", "staff"), {"lovely": "positive", "terrible": "negative"}
MIXED = "The food was lovely but the room was terrible."
BOTH = [("food", "positive", "The food was lovely"), ("room", "negative", "the room was terrible")]


def rows(count, seed=0):
    draw = np.random.default_rng(seed)
    for _ in range(count):
        topics = draw.permutation(TOPICS)[: draw.integers(1, 4)]
        said = {topic: str(draw.choice(list(WORDS))) for topic in topics}
        text = str(draw.choice([", ", " but ", ". "])).join(f"the {t} was {said[t]}" for t in said)
        yield f"{text}. {draw.integers(10**6)}", "|".join(f"{t}:{WORDS[said[t]]}" for t in said)


def found(prediction):
    return [(each.topic, each.sentiment, each.text) for each in prediction.aspects]


def train(folder, **flags):
    files = {
        f"{split}_file": toys.write_csv(folder / f"{split}.csv", [("text", "aspects"), *own])
        for split, own in (("train", rows(200)), ("test", rows(100, 1)))
    }
    settings = {"bert_model": "tiny", "output_dir": folder / "run", **files} | flags
    return spebert_tf.train(TrainSettings(**settings))


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    return train(tmp_path_factory.mktemp("aspects"), fine_tune=False)


@pytest.fixture(scope="module")
def model(frozen):
    return spebert_tf.load(frozen.folder)


@pytest.mark.parametrize(
    ("encoder", "language", "text"),
    [
        ("minilm", "en", "The nurses were kind |but parking was awful"),
        (
            "minilm",
            "en",
            "The food and wine cost $1,250.50. |Sadly, no butterflies at all |and no view!",
        ),
        ("minilm", "en", "Dr. Shah was kind. |It was 3.5 miles; |we walked"),
        ("minilm", "en", "The food here was so good, |so we stayed"),
        ("multilingual-minilm", "de", "Das Essen war gut, |aber der Service war langsam."),
        ("multilingual-minilm", "zh", "菜很好吃\uff0c|服务太慢了。"),
    ],
)
def test_clauses_are_cut_at_punctuation_and_conjunctions(encoder, language, text):
    vocabulary = open_encoder(encoder).vocabulary
    (encoded,) = Featurizer(vocabulary, 64, "joint", None).encode([(text.replace("|", ""),)])
    kinds = clauses.token_kinds(vocabulary, language, vocabulary.size)
    ids = clauses.clause_ids(kinds[encoded.sequences[0].input_ids])[1:-1]
    starts = [encoded.texts[0].words[at + 1][0] for at in np.flatnonzero(np.diff(ids))]
    assert starts == np.cumsum([len(own) for own in text.split("|")[:-1]]).tolist()


@pytest.mark.parametrize(
    ("encoder", "language", "text"),
    [
        ("e5", "en", "Dr. J. Shah was kind; we paid 3.50 at Joe's. |Never again!!! |So we left."),
        ("e5", "en", "Parking? A nightmare. |I tried the food. It was cold. Awful."),
        ("e5", "en", ""),
        ("multilingual-minilm", "de", "Frau Dr. Lang war nett. Sie half. |Das Essen war kalt."),
        ("multilingual-minilm", "zh", "菜很好吃。|服务太慢了\uff01|停车很方便。"),
    ],
)
def test_a_sentence_is_read_alone_unless_it_needs_its_neighbour(encoder, language, text):
    vocabulary = open_encoder(encoder).vocabulary
    (whole,) = Featurizer(vocabulary, 64, "joint", None).encode([(text.replace("|", ""),)])
    ids, first = whole.sequences[0].input_ids, clauses.first_text_token(vocabulary)
    kinds = clauses.token_kinds(vocabulary, language, vocabulary.size)[ids]
    each = clauses.sentences(ids, kinds, first)
    assert all((own[:first], own[-1]) == (ids[:first], ids[-1]) for own in each)
    alone = Featurizer(vocabulary, 64, "joint", None).encode(list(zip(text.split("|"))))
    decoded = vocabulary.tokenizer.decode
    assert list(map(decoded, each)) == [
        decoded(own.sequences[0].input_ids).strip() for own in alone
    ]


def test_keras_has_the_logits_and_the_gradients_that_are_worked_out_by_hand():
    import tensorflow as tf

    from spebert_tf.models.keras.aspects import AspectsHead
    from spebert_tf.models.keras.dropout import Dropout

    draw, question = np.random.default_rng(0), Aspects(("a:x", "b:x", "a:y", "a:z", "c:y"))
    cuts = [[0, 0, 1, 1, 1, 2, 2], [0, 0, 0], [0, 0, 0, 0, 1]]
    texts = [fitting.TextStates(draw.normal(size=(len(c), 4)), np.array(c), 1) for c in cuts]
    head = AspectsHead(question, 4, first=1, rate=0)
    named = head.named_weights()
    for weight in named.values():
        weight.set(draw.normal(size=weight.shape))
    weights = AspectWeights(*(weight.get() for weight in named.values()))
    targets, of_sentence = question.encode([("a:y", "b:x"), ("a:z", "c:y")]), tf.constant([0, 1, 1])
    tokens = fitting._Tokens(texts)
    with tf.GradientTape() as tape:
        batch = make_batch([Tokens(c, c, c) for c in cuts])
        logits = head.logits(tokens.states, batch, of_sentence, Dropout())
        loss = tf.reduce_sum(head.example_losses(logits, targets))
    ours, _ = fitting.aspect_logits(question, weights, [texts[:1], texts[1:]])
    assert ours == pytest.approx(logits, abs=1e-4)
    assert question.losses(logits.numpy(), targets).sum() == pytest.approx(float(loss), rel=1e-5)

    lesson = tokens, np.array([1, 2]), targets, np.ones(2, np.float32)
    _, ours = fitting._loss_and_gradient(question, weights, *lesson)
    theirs = tape.gradient(loss, [weight.variable for weight in named.values()])
    for own, other in zip(ours, theirs, strict=True):
        assert own == pytest.approx(other.numpy().T, abs=1e-4)


def test_each_topic_gets_its_own_sentiment_and_clause(frozen, model):
    scores = frozen.metrics["test"]
    assert scores["metric"] == "micro_f1"
    assert min(scores["micro_f1"], scores["sentiment_accuracy"]) > 0.85
    mixed, blank = model.predict([MIXED, " "])
    assert (mixed.labels, found(mixed)) == (("food:positive", "room:negative"), BOTH)
    assert (blank.labels, blank.aspects) == ((), ())
    served = model.evaluate(*zip(*rows(100, 1), strict=True))
    assert served["micro_f1"] == pytest.approx(scores["micro_f1"])


def test_other_sentences_hide_no_topic_and_move_no_clause(model):
    filler = "the room was lovely. " * 12
    text = f"{filler}the staff was terrible. {filler}the food was lovely"
    own, _ = model.predict([text, MIXED])
    assert [(each.topic, each.sentiment, text[each.start : each.end]) for each in own.aspects] == [
        ("room", "positive", "the room was lovely"),
        ("staff", "negative", "the staff was terrible"),
        ("food", "positive", "the food was lovely"),
    ]


@pytest.mark.parametrize(
    "form",
    [
        " {}\n{}\n{}",
        "- {} \r\n\r\n- {}!\r\n- {}\r\n",
        "<ul><li>{}</li><li>{}</li><li>{}</li></ul>",
        '{}." {}." {}',
    ],
)
def test_lines_bullets_and_quotation_marks_part_clauses_and_stay_out_of_them(model, form):
    said = ["the food was lovely", "the room was terrible", "the staff was lovely"]
    (own,) = model.predict(text := form.format(*said))
    assert own.labels == ("food:positive", "room:negative", "staff:positive")
    assert [text[each.start : each.end].rstrip("!") for each in own.aspects] == said


def test_a_line_that_was_only_wrapped_gets_no_stop():
    text = "We waited for the bill for so long that the staff\nwere sorry\nParking:\nawful\n\nBye"
    assert clauses.with_stops(text) == text.replace("sorry", "sorry.").replace("awful", "awful.")


def test_a_space_ends_a_chinese_phrase_but_not_a_word():
    assert clauses.with_stops("饭菜很可口 服务恶劣 价格便宜") == "饭菜很可口. 服务恶劣. 价格便宜"
    assert clauses.with_stops(words := "饭菜 很 可口 服务员 态度 恶劣") == words


def test_the_graph_gives_the_probabilities_that_training_scored(frozen, model):
    texts, cells = zip(*rows(100, 1), strict=True)
    question = model.spec.aspects
    gold = question.encode([tuple(cell.split("|")) for cell in cells])
    logits = question.logits_of(model.values(list(zip(texts)), "train"))
    loss = question.losses(logits, gold).mean()
    assert loss == pytest.approx(frozen.metrics["test"]["loss"], rel=0.01)


def test_offsets_count_in_the_users_own_cell(frozen, model, tmp_path):
    cells = [f"  \n{MIXED}", "<p>The <b>food</b> was lovely</p><p>but the room was terrible</p>"]
    file = toys.write_csv(tmp_path / "new.csv", [("text",), *zip(cells)])
    for name in ("out.jsonl", "out.csv"):
        flags = [f"--model_dir={frozen.folder}", f"--output_file={tmp_path / name}"]
        run(["predict", f"--input_file={file}", *flags])
    lines = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    for cell, line, own in zip(cells, lines, model.predict(cells), strict=True):
        assert line["prediction"] == ["food:positive", "room:negative"]
        assert line["aspects"] == [each.to_json() for each in own.aspects]
        assert [cell[each["start"] : each["end"]] for each in line["aspects"]] == [
            "The <b>food</b> was lovely" if "<" in cell else "The food was lovely",
            "the room was terrible",
        ]
    with (tmp_path / "out.csv").open() as written:
        assert next(csv.DictReader(written))["clauses"] == (
            "The food was lovely (food:positive) | the room was terrible (room:negative)"
        )


@pytest.mark.parametrize("quantize", ["none", "int8"])
def test_a_calibrated_export_serves_clauses_and_needs_only_its_graph(frozen, tmp_path, quantize):
    spebert_tf.export_model(frozen.folder, tmp_path / "a", format="onnx", quantize=quantize)
    spebert_tf.calibrate(tmp_path / "a", tmp_path / "b", *zip(*rows(300, 2), strict=True))
    model = spebert_tf.load(tmp_path / "b")
    with serving(model) as url:
        first = post(f"{url}/predict", inputs=MIXED, min_precision=0.8)[0]
    assert [(a["topic"], a["sentiment"], a["text"]) for a in first["aspects"]] == BOTH
    assert first["accepted"]
    texts = ["the staff was lovely", f"{MIXED} {MIXED}", ""]
    encoded = Featurizer(model.vocabulary, 64, "joint", None).encode(list(zip(texts)))
    session = onnxruntime.InferenceSession(tmp_path / "b" / "model.onnx")
    (raw,) = session.run(["probabilities"], runtime.padded([each.sequences[0] for each in encoded]))
    alone = [list(model.predict(text)[0].probabilities.values()) for text in texts]
    assert raw == pytest.approx(np.array(alone), abs=2e-3)


def test_what_cannot_hold_such_a_model_says_so(frozen, tmp_path):
    for kind in ("savedmodel", "huggingface"):
        with pytest.raises(SpebertError, match="--format=onnx"):
            spebert_tf.export_model(frozen.folder, tmp_path / kind, format=kind)
    with pytest.raises(SpebertError, match="which clause"):
        spebert_tf.distill(frozen.folder, tmp_path / "student")
    with pytest.raises(SpebertError, match="Drop --fusion"):
        train(tmp_path, fusion="wmean")


def test_it_beats_a_set_of_labels_in_a_comparison(frozen, tmp_path):
    plain = train(tmp_path, fine_tune=False, problem_type="multi_label")
    compared = spebert_tf.compare([plain.folder, frozen.folder], tmp_path / "test.csv")
    assert compared["models"][1]["low"] > 0.05


def test_fine_tuning_moves_the_encoder_and_keeps_the_clauses(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "spebert_tf.recipes.train.candidates.best", lambda tried, *_, **__: tried[-1]
    )
    flags = {"learning_rate": 1e-3, "num_train_epochs": 2, "keep": "best", "dev_share": 0.2}
    done = train(tmp_path, **flags)
    assert done.metrics["test"]["micro_f1"] > 0.85
    assert found(spebert_tf.load(done.folder).predict(MIXED)[0]) == BOTH
    name = "encoder.layer.0.output.dense.weight"
    before, after = (loading.open_model(str(own)).weights[name] for own in ("tiny", done.folder))
    assert 1e-4 < np.abs(after - before).max() < 0.1


def test_a_summary_splits_each_topic_and_quotes_it(model, tmp_path):
    said = list(rows(600, 3))
    data = {"text": [text for text, _ in said]}
    labelled = {"text": data["text"][:200], "label": [cell for _, cell in said[:200]]}
    for sample in (None, labelled):
        page = tmp_path / "summary.html"
        topics = spebert_tf.summarize(model, data, labelled=sample, report_file=page)["aspects"]
        assert sorted(topics) == list(TOPICS)
        for topic, own in topics.items():
            about = [cell for _, cell in said if topic in cell]
            negative, share = own["sentiments"]["negative"], len(about) / len(said)
            truth = np.mean([f"{topic}:negative" in cell for cell in about])
            assert own["low"] <= share <= own["high"] < own["low"] + 0.25
            assert negative["low"] <= truth <= negative["high"] < negative["low"] + 0.3
            (quote,) = negative["quotes"]
            assert quote["text"] == f"the {topic} was terrible"
            assert quote["text"] in data["text"][quote["row"] - 1]
            assert f"“{quote['text']}”" in page.read_text()


def by_topic(said):
    return [(text, *pair.split(":")) for text, cell in said for pair in cell.split("|")]


def test_a_file_with_a_row_for_each_topic_is_summarized_by_its_texts(model, tmp_path):
    said = [*rows(150, 4), *rows(20, 4)]  # Some texts do come twice.
    long = toys.write_csv(tmp_path / "long.csv", [("text", "about", "sentiment"), *by_topic(said)])
    texts = {"text": [text for text, _ in said]}
    cells = {"text": texts["text"][20:90], "label": [cell for _, cell in said[20:90]]}
    sample = [("text", "topic", "sentiment"), *by_topic(said[20:90])]
    wanted = spebert_tf.summarize(model, texts, labelled=cells)
    found = spebert_tf.summarize(model, long, labelled=toys.write_csv(tmp_path / "s.csv", sample))
    assert found["notes"] == wanted["notes"] == []
    for topic, own in wanted["aspects"].items():
        assert found["aspects"][topic]["share"] == pytest.approx(own["share"], abs=1e-3)
        assert found["aspects"][topic]["low"] == pytest.approx(own["low"], abs=0.01)


def test_a_topic_without_a_column_is_not_taken_to_be_absent(model):
    said = [row for row in rows(100, 5) if "staff" not in row[1]]
    frame = {"text": [text for text, _ in said]}
    for topic in TOPICS:
        frame[topic] = [dict(map(pair_of, cell.split("|"))).get(topic, "") for _, cell in said]
    wanted = model.evaluate(*zip(*said, strict=True))["micro_f1"]
    assert model.evaluate(pandas.DataFrame(frame))["micro_f1"] == wanted
    with pytest.raises(SpebertError, match="none for 'staff'"):
        model.evaluate(pandas.DataFrame(frame).drop(columns="staff"))


def test_predictions_beside_a_column_called_aspects_can_be_scored(frozen, tmp_path, capsys):
    given, written = frozen.folder.parent / "test.csv", tmp_path / "out.jsonl"
    model_dir = f"--model_dir={frozen.folder}"
    run(["predict", model_dir, f"--input_file={given}", f"--output_file={written}"])
    run(["evaluate", model_dir, f"--input_file={written}"])
    scores, printed = frozen.metrics["test"], capsys.readouterr().out
    assert f"micro F1 {scores['micro_f1']:.3f}" in printed
    assert f"right {scores['sentiment_accuracy']:.0%} of the time" in printed


def test_the_bundled_file_teaches_the_nurses_and_the_parking(tmp_path):
    file = importlib.resources.files("spebert_tf.data") / "demo" / "visits.csv"
    settings = TrainSettings(train_file=str(file), output_dir=tmp_path, fine_tune=False)
    done = spebert_tf.train(dataclasses.replace(settings, bert_model="e5"))
    (own,) = spebert_tf.load(done.folder).predict("The nurses were kind but parking was awful")
    assert found(own) == [
        ("staff", "positive", "The nurses were kind"),
        ("parking", "negative", "parking was awful"),
    ]
    comment = (
        "I came in on a Monday in March for a hip replacement. My daughter drove me. The car park "
        "was full and far too dear. Once inside, the nurses were kind and gentle. I stayed four "
        "nights. The dinners were revolting. I can walk again. The ward was spotless."
    )
    (own,) = spebert_tf.load(done.folder).predict(comment)
    assert {"parking:negative", "staff:positive", "food:negative", "cleanliness:positive"} <= {
        *own.labels
    }
