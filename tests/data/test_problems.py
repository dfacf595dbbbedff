import json
import logging
import shlex

import numpy as np
import pytest

from spebert_tf import SpebertError
from spebert_tf.cli.inputs import InputFlags, open_input, with_columns
from spebert_tf.core.settings.groups import DataSettings, TableSettings
from spebert_tf.data.datasets import load_dataset, read_labelled, read_problem
from spebert_tf.data.languages import detect_language
from spebert_tf.data.questions.label import Label
from spebert_tf.data.tables.table import memory_table
from spebert_tf.models.stored.spec import HeadSpec
from tests import toys

TEXTS = [text for text, _ in toys.demo_rows()][:60]
OTHERS = TEXTS[::-1]
SETS = [("a",), ("a", "b"), (), ("b", "c"), ("c",), ("b",)] * 10
TWO = ["ham", "spam"] * 30


def table(header, *columns):
    rows = list(zip(*columns, strict=True))
    return [header.split(","), *rows] if header else rows


@pytest.fixture
def read(tmp_path):
    def reader(rows, *, dev=None, test=None, problem_type="auto", separator=None, **settings):
        for split, own in (("train", rows), ("dev", dev), ("test", test)):
            if own:
                settings[f"{split}_file"] = toys.write_csv(tmp_path / f"my {split}.csv", own)
        return read_problem(
            DataSettings(**settings), problem_type=problem_type, label_separator=separator
        )

    return reader


def targets(dataset, split="train"):
    return [example.answer for example in dataset.splits[split].examples]


def marks(label):
    return [int(label in labels) for labels in SETS]


FRACTIONS = [i / 8 for i in range(60)]
DATES = [f"2024-05-{i % 28 + 1:02} 10:{i:02}" for i in range(60)]
PAIRS = list(zip(TEXTS, OTHERS, strict=True))
# A file, its problem, the number of texts a row, and its targets.
CASES = {
    "labels": (table("text,label", TEXTS, TWO), "single_label", 1, TWO),
    "no header": (table("", TWO, TEXTS), "single_label", 1, TWO),
    "overflow columns": (
        table("v1,v2,,", TWO, TEXTS, ["", "x y"] + [""] * 58, [""] * 60), "single_label", 1, TWO
    ),
    "ids, dates and names": (
        table("tweet_id,created,user,airline_sentiment,retweets,Tweet body",
              [10**9 + i * 7919 % 61 for i in range(60)], DATES, [f"user{i}" for i in range(60)],
              TWO, [i % 7 for i in range(60)], TEXTS),
        "single_label", 1, TWO,
    ),
    "few whole numbers": (
        table("Satz,Note", TEXTS, [1, 2, 3] * 20), "single_label", 1, ["1", "2", "3"] * 20
    ),
    "many class ids": (
        table("text,intent", TEXTS, [*range(30)] * 2), "single_label", 1, [*map(str, range(30))] * 2
    ),
    "commas in names": (
        table("text,Product", TEXTS, ["Loans, cars", "Cards"] * 30),
        "single_label", 1, ["Loans, cars", "Cards"] * 30,
    ),
    "NLI": (table("premise,hypothesis,label", TEXTS, OTHERS, TWO), "single_label", 2, TWO),
    "bars": (table("text,labels", TEXTS, map("|".join, SETS)), "multi_label", 1, SETS),
    "commas": (table("text,Themen", TEXTS, map(", ".join, SETS)), "multi_label", 1, SETS),
    "JSON lists": (table("text,label", TEXTS, map(json.dumps, SETS)), "multi_label", 1, SETS),
    "Python lists": (table("text,y", TEXTS, map(list, SETS)), "multi_label", 1, SETS),
    "a column each": (
        table("id,comment_text,a,b,c", range(60), TEXTS, *map(marks, "abc")), "multi_label", 1, SETS
    ),
    "vectors": (
        table("text,labels", TEXTS, map(list, zip(*map(marks, "abc"), strict=True))),
        "multi_label", 1, [tuple(str("abc".index(label)) for label in own) for own in SETS],
    ),
    "fractions": (table("text,label", TEXTS, FRACTIONS), "regression", 1, FRACTIONS),
    "many whole numbers": (
        table("text,price", TEXTS, [i * 37 % 101 for i in range(60)]),
        "regression", 1, [i * 37 % 101 for i in range(60)],
    ),
    "scored pairs": (table("A,B,Wert", TEXTS, OTHERS, FRACTIONS), "similarity", 2, FRACTIONS),
    "a genre beside the score": (
        table("genre,s1,s2,score", TWO, TEXTS, OTHERS, FRACTIONS), "similarity", 2, FRACTIONS
    ),
    "prices": (
        table("text,price", TEXTS, [f"${x * 1000:,.2f}" for x in FRACTIONS[::-1]]),
        "regression", 1, [x * 1000 for x in FRACTIONS[::-1]],
    ),
    "per cent": (
        table("text,share", TEXTS, [f"{x} %" for x in FRACTIONS]), "regression", 1, FRACTIONS
    ),
    "spaces": (table("text,tags", TEXTS, map(" ".join, SETS)), "multi_label", 1, SETS),
    "source and target": (table("source,target", TEXTS, OTHERS), "retrieval", 2, PAIRS),
    "whole scores": (
        table("s1,s2,score", TEXTS, OTHERS, [0, 2, 5] * 20), "similarity", 2, [0, 2, 5] * 20
    ),
    "answers": (table("id,question,answer", range(60), TEXTS, OTHERS), "retrieval", 2, PAIRS),
    "two languages": (table("de,en", TEXTS, OTHERS), "retrieval", 2, PAIRS),
    "repeated answers": (
        table("question,answer", TEXTS, OTHERS[:3] * 20),
        "retrieval", 2, list(zip(TEXTS, OTHERS[:3] * 20, strict=True)),
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_the_problem_is_worked_out_and_a_like_file_is_read_alike(case, read, tmp_path):
    rows, expected, arity, gold = CASES[case]
    problem, dataset = read(rows, dev=rows[:12])
    assert (problem, targets(dataset), dataset.language) == (expected, gold, "en")
    texts = [example.texts for example in dataset.splits["train"].examples]
    assert [own[0] for own in texts] == TEXTS
    assert len(texts[0]) == arity
    again = read_labelled(
        str(tmp_path / "my dev.csv"),
        TableSettings(),
        question=dataset.question,
        pair=dataset.is_pair,
        text_columns=dataset.splits["train"].text_columns,
        file_layout=json.loads(json.dumps(dataset.file_layout)),
    )
    count = len(again.examples)
    assert (
        again.examples == dataset.splits["dev"].examples == dataset.splits["train"].examples[:count]
    )


@pytest.mark.parametrize(
    ("name", "problem", "labels", "language"),
    [
        ("banking_10shot", "single_label", 77, "en"),
        ("emotion_500", "single_label", 4, "en"),
        ("trec_200", "single_label", 6, "en"),
        ("reviews_32", "single_label", 2, "en"),
        ("sst5_2000", "single_label", 5, "en"),
        ("goemotions", "multi_label", 28, "en"),
        ("valence", "regression", 0, "en"),
        ("stsb_de", "similarity", 0, "de"),
    ],
)
def test_real_files_are_understood_in_two_lines(name, problem, labels, language, data_dir, caplog):
    caplog.set_level(logging.INFO, "spebert_tf")
    guessed, dataset = read_problem(DataSettings(train_file=data_dir / "own" / f"{name}.train.csv"))
    assert (guessed, len(dataset.question.labels), dataset.language) == (problem, labels, language)
    assert list(dataset.splits) == ["train"]
    lines = [record.message for record in caplog.records if record.levelno == logging.INFO]
    assert len(lines) == 2 and len(lines[1]) < 140


def test_an_ambiguous_file_shows_values_and_commands_that_work(read):
    rows = table("text,it's $mood,team", TEXTS, TWO, ["red", "blue", "green"] * 20)
    with pytest.raises(SpebertError, match="'ham', 'spam'") as error:
        read(rows, data_seed=3)
    commands = [
        shlex.split(line) for line in str(error.value).split("\n") if "spebert train" in line
    ]
    assert [words[3:] for words in commands] == [
        ["--data_seed=3", "--label_column=it's $mood"],
        ["--data_seed=3", "--label_column=team"],
        ["--data_seed=3", "--label_column=it's $mood,team"],
    ]
    assert commands[0][2].endswith("my train.csv")
    assert targets(read(rows, label_column="it's $mood")[1]) == TWO


def test_flags_outrank_the_contents(read):
    rows = table("text,stars,tags", TEXTS, [1, 2, 5] * 20, map("/".join, SETS))
    assert read(rows, problem_type="regression")[1].question.score_range == (1, 5)
    assert targets(read(rows, separator="/")[1]) == SETS
    wide = table("text,a,b,c", TEXTS, *map(marks, "abc"))
    assert read(wide, label_column="a,c")[1].question.labels == ("a", "c")
    with pytest.raises(SpebertError, match="needs two texts"):
        read(rows, problem_type="similarity")
    with pytest.raises(SpebertError, match="no column of labels"):
        read(table("text", TEXTS))


def test_a_stray_cell_among_columns_of_labels_is_named_and_a_total_is_skipped(read):
    rows = table("text,a,b,c", TEXTS, *map(marks, "abc"))
    assert targets(read([*rows, ("", 20, 30, 20)])[1]) == SETS
    with pytest.raises(SpebertError, match=r"line 62: .*'n/a' where"):
        read([*rows, ("Odd", "n/a", 0, 1)])


def test_a_label_that_training_lacks_is_named_and_not_scored(read, caplog):
    _, dataset = read(CASES["labels"][0], dev=table("text,label", "xy", ["HAM", "eggs"]))
    assert targets(dataset, "dev") == ["ham", None]
    assert "never sees the labels 'eggs'" in caplog.text


@pytest.mark.parametrize("case", ["labels", "bars", "a column each", "fractions"])
def test_a_test_file_may_lack_its_targets(case, read):
    assert targets(read(CASES[case][0], test=table("text", "xy"))[1], "test") == [None, None]


def test_cells_in_memory_may_be_arrays_and_tensors():
    import torch

    def given(cells):
        rows = memory_table("texts", ["text", "label"], list(zip(TEXTS, cells, strict=True)))
        return targets(read_problem(DataSettings(), tables={"train": rows})[1])

    assert given(torch.tensor([0, 1] * 30)) == given(np.array([[0], [1]] * 30)) == ["0", "1"] * 30
    assert given(SETS) == given(map(set, SETS)) == SETS
    assert given(np.float32(FRACTIONS)) == FRACTIONS


def test_a_file_of_trainings_form_keeps_its_gold_labels_out_of_the_text(tmp_path):
    for name, texts in (("a.txt", TEXTS), ("b.txt", TEXTS[:2])):
        lines = (f"{text}\t{TWO[i]}\t{'ABC'[i % 3]}\n" for i, text in enumerate(texts))
        (tmp_path / name).write_text("".join(lines))
    (tmp_path / "plain.txt").write_text("One, two\nThree\n")
    settings = DataSettings(train_file=tmp_path / "a.txt", label_column="2")
    head = HeadSpec(
        "h", "softmax", False, file_layout=load_dataset(settings, kind=Label).file_layout
    )
    for name, texts in (("b.txt", TEXTS[:2]), ("plain.txt", ["One, two", "Three"])):
        flags = InputFlags(input_file=tmp_path / name)
        rows, columns = with_columns(open_input(flags, [], head=head), flags, pair=False, head=head)
        assert [columns.texts_of(row)[0] for row in rows.rows()] == texts


def test_the_column_of_labels_is_never_taken_for_a_missing_text(read, tmp_path):
    layout = read(table("Satz,Urteil", TEXTS, TWO))[1].file_layout
    head = HeadSpec("h", "softmax", False, file_layout=layout)
    flags = InputFlags(input_file=toys.write_csv(tmp_path / "t.csv", table("Urteil", TWO)))
    with pytest.raises(SpebertError, match="cannot tell where the text is"):
        with_columns(open_input(flags, [], head=head), flags, pair=False, head=head)


@pytest.mark.parametrize("header", ["", "Satz,Urteil"])
@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("Thanks, Bob", None),
        ("It cost 1,000", None),
        ("It was a fine film,ham", "It was a fine film"),
    ],
)
def test_a_comma_in_plain_text_is_not_trainings_delimiter(header, line, text, read, tmp_path):
    layout = read(table(header, TEXTS, TWO))[1].file_layout
    head = HeadSpec("h", "softmax", False, file_layout=layout)
    (tmp_path / "piped").write_text(line)
    flags = InputFlags(input_file=tmp_path / "piped")
    rows, columns = with_columns(open_input(flags, [], head=head), flags, pair=False, head=head)
    assert [columns.texts_of(row)[0] for row in rows.rows()] == [text or line]


@pytest.mark.parametrize(
    ("texts", "language"),
    [
        (["lol", "omg no", "ok", "gr8 m8", "@bob #tbt", "Who is Zorro ?"], "en"),
        (["Samsung Galaxy S9 64GB", "Nike Air Max 90", "Canon EOS Rebel T7"], "en"),
        (["1", "2"], "en"),
        (["Wo ist meine Karte?", "Die Lieferung kam zu spät.", "Sehr gut"], "de"),
        (["Où est ma carte ?", "La livraison est arrivée en retard."], "fr"),
        (["这部电影非常好看", "服务太差了"], "zh"),
    ],
)
def test_short_texts_reveal_their_language(texts, language):
    assert detect_language([(text,) for text in texts]) == language
