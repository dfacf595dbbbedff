"""What an answer column means: codes or numbers, one label or several, labelled or not."""

import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spebert_tf import SpebertError
from spebert_tf.core.settings.groups import DataSettings, TableSettings
from spebert_tf.data.datasets import load_dataset, read_labelled, read_problem
from spebert_tf.data.questions.number import Number
from tests import toys

TEXTS = [text for text, _ in toys.demo_rows()]
SETS = [("billing",), ("billing", "shipping"), ("app",), ("shipping",), ("app", "billing")] * 24
SCORES = [round(i * 0.37 % 10, 1) for i in range(120)]


@pytest.fixture
def read(tmp_path):
    """The problem and the targets. A file to evaluate on must give the same targets."""

    def reader(name, cells, *, texts=TEXTS, problem_type="auto", **settings):
        rows = zip(texts, cells, strict=False)
        rows = [(text, *cell) if "," in name else (text, cell) for text, cell in rows]
        file = toys.write_csv(tmp_path / "t.csv", [("text", *name.split(",")), *rows])
        problem, data = read_problem(
            DataSettings(train_file=file, **settings), problem_type=problem_type, language="en"
        )
        again = read_labelled(
            file,
            TableSettings(skip_rows=settings.get("skip_rows")),
            question=data.question,
            pair=False,
            text_columns=(),
            file_layout=data.file_layout,
        )
        assert again.examples == data.splits["train"].examples
        return problem, [example.answer for example in again.examples]

    return reader


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("Kostenstelle", [f"{44 + 7 * i:04}" for i in range(24)]),
        ("unit", [f"{900 + 11 * i:04}" for i in range(24)]),
        ("product_code", [str(17 + 130 * i) for i in range(24)]),
        ("DeptId", [str(3 + 2 * i) for i in range(24)]),
        ("diagnosis code", [f"{250 + i}.{i % 9 + 1}" for i in range(24)]),
    ],
)
def test_codes_are_labels(name, codes, read):
    assert read(name, codes * 5) == ("single_label", codes * 5)


def test_numbers_that_may_be_codes_ask_for_the_flag(read, caplog):
    codes = [1010 + 130 * i for i in range(24)] * 5
    with pytest.raises(SpebertError, match="--problem_type=single_label for codes"):
        read("account", codes)
    assert read("account", codes, problem_type="single_label")[1] == list(map(str, codes))
    assert read("price", codes) == ("regression", codes)
    assert not caplog.text
    assert read("unit", [*range(5, 29)] * 5)[0] == "regression"
    assert "for codes, pass --problem_type=single_label" in caplog.text


def test_a_code_that_lost_its_zeros_is_still_that_code(tmp_path):
    files = {
        f"{split}_file": toys.write_csv(tmp_path / f"{split}.csv", zip(TEXTS, own, strict=False))
        for split, own in (("train", ["0044", "0051"] * 9), ("dev", ["44", "51"] * 3))
    }
    _, data = read_problem(DataSettings(**files), language="en")
    assert [example.answer for example in data.splits["dev"].examples] == ["0044", "0051"] * 3


@pytest.mark.parametrize("name", ["label", "labels", "categories"])
@pytest.mark.parametrize(
    "cells",
    [
        ["Home | Garden", *["Toys", "Books"] * 100],
        ["Home | Garden", *["Home", "Garden"] * 100],
        ["Home | Garden", "Toys", "Books"] * 40,
        ["Home|Garden|Tools", "Home|Garden|Seeds", "Home|Kitchen|Pans", "Toys|Games|Cards"] * 30,
        ["Billing, refunds and prices", "Delivery", "The app"] * 40,
        ["Yes, often", "Yes, rarely", "No, often", "No, rarely", "Maybe"] * 24,
        ["very good", "good", "bad", "very bad"] * 30,
        ["C#", "F#", "C", "Go"] * 30,
    ],
)
def test_a_separator_in_a_name_leaves_one_label_a_row(name, cells, read):
    assert read(name, cells) == ("single_label", cells)


def test_one_list_among_single_labels_is_named(read):
    with pytest.raises(SpebertError, match=r"line 2: .*--problem_type=multi_label.*--skip_rows=2"):
        read("label", ['["a", "b"]', *"ab" * 100])


@pytest.mark.parametrize("name", ["Topic", "labels"])
@pytest.mark.parametrize(
    "spell",
    [
        "#".join,
        "\n".join,
        "; ".join,
        " | ".join,
        lambda own: json.dumps({"choices": own}) if len(own) > 1 else own[0],
        lambda own: json.dumps({"choices": own}),
        lambda own: repr(own),
        lambda own: f"[{', '.join(own)}]",
        lambda own: f"{{{','.join(own)}}}",
        lambda own: json.dumps({"other": 0.0} | dict.fromkeys(own, 1.0)),
        lambda own: repr(set(own)),
        lambda own: repr(list(own)).replace(",", ""),
    ],
)
def test_several_labels_as_tools_export_them(name, spell, read):
    assert read(name, map(spell, SETS)) == ("multi_label", SETS)


@pytest.mark.parametrize("separator", [", ", ","])
@pytest.mark.parametrize(
    "option", ["Billing, refunds and prices", "Bills, Refunds, Prices", "billing, refunds"]
)
def test_a_surveys_option_keeps_its_comma(option, separator, read):
    sets = [tuple(sorted(option if x == "billing" else x.title() for x in own)) for own in SETS]
    assert read("What is it about?", map(separator.join, sets)) == ("multi_label", sets)


@given(
    sets=st.lists(st.sets(st.sampled_from(["a", "b c", "d", "e-f"]), min_size=1), max_size=12),
    separator=st.sampled_from(["|", " | ", ";", ",", ", ", "#"]),
)
def test_any_label_sets_read_back(sets, separator, tmp_path_factory):
    sets = [("a",), ("b c",), ("d",), ("e-f",), ("a", "d"), *map(tuple, map(sorted, sets))]
    rows = [("text", "Thema"), *zip(TEXTS, map(separator.join, sets), strict=False)]
    file = toys.write_csv(tmp_path_factory.getbasetemp() / "sets.csv", rows)
    _, data = read_problem(DataSettings(train_file=file, label_column="Thema"), language="en")
    assert [example.answer for example in data.splits["train"].examples] == sets


def test_a_few_class_ids_may_be_joined(read):
    cells, sets = ["1#2", *"12" * 5] * 5, [("1", "2"), *[("1",), ("2",)] * 5] * 5
    assert read("label", cells) == ("multi_label", sets)


def test_an_unusual_separator_gets_a_hint(read, caplog):
    assert read("label", map("/".join, SETS))[0] == "single_label"
    assert "pass --label_separator=/" in caplog.text


def test_a_row_for_each_label_gets_a_hint_and_can_be_joined(read, caplog):
    texts, cells = zip(*((TEXTS[i], x) for i, own in enumerate(SETS) for x in own), strict=True)
    assert read("label", cells, texts=texts)[0] == "single_label"
    assert "48 texts are repeated with different labels (line 3, 4," in caplog.text
    assert "--problem_type=multi_label" in caplog.text
    assert read("label", cells, texts=texts, problem_type="multi_label")[1] == SETS


@pytest.mark.parametrize("name", ["labels", "tags", "intents"])
def test_a_partly_labelled_column_has_one_label_a_row(name, read):
    assert read(name, ["a", "", "", "b", ""] * 20) == ("single_label", ["a", "b"] * 20)


def test_blanks_among_label_sets_are_skipped_if_they_are_unlabelled(read, caplog):
    cells = [*map("|".join, SETS[:40]), *[""] * 60]
    assert read("labels", cells)[1] == [*SETS[:40], *[()] * 60]
    assert "60 rows are read as having none of the labels, at line 42" in caplog.text
    assert read("labels", cells, missing_values="blank")[1] == SETS[:40]
    sets = [(), *SETS[:40]]
    assert read("labels", [*map(json.dumps, sets), "", "#N/A"])[1] == sets
    marks = [[int(x in own) for x in ("app", "billing", "shipping")] for own in sets]
    assert read("app,billing,shipping", [*marks, *[[""] * 3] * 60])[1] == sets


@pytest.mark.parametrize("code", [-99, 999, -100, -1, 99.9, 99999999])
def test_a_code_for_no_answer_among_scores_stops_and_names_the_flag(code, read):
    cells = [*SCORES[:5], code, code, *SCORES[5:]]
    with pytest.raises(SpebertError, match=rf"2 rows have {code}, .*7, 8.*_values={code}\."):
        read("score", cells)
    assert read("score", cells, missing_values=str(code)) == ("regression", SCORES)
    assert read("score", cells, score_range="-100,1e9")[1] == cells


def test_such_a_code_is_no_class_among_ratings(read):
    stars = list("12345") * 20
    with pytest.raises(SpebertError, match="--missing_values=-99"):
        read("rating", [*stars, "-99", "-99"])
    assert read("rating", [*stars, "-99"], missing_values="-99") == ("single_label", stars)
    assert read("rating", [*stars, "99"], problem_type="single_label")[1] == [*stars, "99"]
    assert read("topic", [*stars, "99"]) == ("single_label", [*stars, "99"])


def test_such_a_code_stops_scoring_too(tmp_path):
    path = toys.write_csv(tmp_path / "t.csv", zip(TEXTS, [*SCORES, -99], strict=False))
    how = {"question": Number(score_range=(0, 10)), "text_columns": (), "file_layout": None}
    with pytest.raises(SpebertError, match="--missing_values=-99"):
        read_labelled(path, TableSettings(), pair=False, **how)


def test_an_outlier_is_named(read, caplog):
    read("score", [*SCORES[:5], 5500, *SCORES[5:]])
    assert "(line 7). To leave them out, pass --missing_values=5500." in caplog.text


@pytest.mark.parametrize(
    ("name", "cells", "problem"),
    [
        ("label", ["1.1", "1.9", "1.10"], "single_label"),
        ("label", ["1.1", "1.2", "2.1", "2.2", "3.1"], "single_label"),
        ("label", ["1.2", "1.5", "1.20"], "single_label"),
        ("category", ["1.3", "2.7", "4.2"], "single_label"),
        ("label", ["1", "1.5", "2", "2.5"], "regression"),
        ("label", ["1.10", "1.25", "2.50"], "regression"),
        ("label", ["0.1", "0.2", "0.3"], "regression"),
        ("price", ["1.1", "1.9", "1.10"], "regression"),
    ],
)
def test_a_code_books_headings_are_told_from_quantities(name, cells, problem, read):
    expected = cells if problem == "single_label" else list(map(float, cells))
    assert read(name, cells * 9) == (problem, expected * 9)


def test_words_may_be_joined_in_any_way_in_a_label(read):
    others = ["A-", "A", "1-2", "1 2"] * 3
    cells = ["LEAD_GEN", "LEAD_GEN", "LEAD GEN", "lead-gen", *others]
    assert read("label", cells)[1] == ["LEAD_GEN"] * 4 + others


def test_such_a_code_is_also_named_among_labels_and_by_the_papers_commands(read, tmp_path, caplog):
    assert read("stars", [*range(1, 6), 99] * 9, missing_values="99.0")[1] == [*"12345"] * 9
    assert "--missing_values" not in caplog.text
    read("label", [*range(1, 6), 99] * 9)
    assert "--missing_values=99" in caplog.text
    settings = DataSettings(train_file=tmp_path / "t.csv", text_pair_column="none")
    with pytest.raises(SpebertError, match="--missing_values=99"):
        load_dataset(settings, kind=Number)


def test_a_word_among_numbers_says_how_to_leave_it_out(read):
    with pytest.raises(SpebertError, match="--skip_rows=2 or --missing_values=n/a"):
        read("score", ["n/a", *SCORES])
    assert read("score", ["N/A", *SCORES], missing_values="n/a")[1] == SCORES


@pytest.mark.parametrize("cells", [[*range(101)], [-1, 0, 1, 2] * 9, [*range(-5, 6)] * 5, SCORES])
def test_ordinary_numbers_get_no_warning(cells, read, caplog):
    caplog.set_level(logging.WARNING)
    read("score", cells)
    assert not caplog.text


def test_further_header_rows_are_named_and_can_be_left_out(read, caplog):
    texts, cells = ["Tell us more", "Free text", *TEXTS], ["Which team?", "Choice", *"ab" * 30]
    read("label", cells, texts=texts)
    assert "such as further header rows, pass --skip_rows=2,3" in caplog.text
    assert read("label", cells, texts=texts, skip_rows="2-3")[1] == [*"ab" * 30]
    with pytest.raises(SpebertError, match="must be lines such as"):
        read("label", cells, skip_rows="two")


def test_a_total_under_a_column_for_each_label_is_skipped(read):
    marks = [[int(x in own) for x in ("app", "billing", "shipping")] for own in SETS]
    rows = [*marks, list(map(sum, zip(*marks, strict=True)))]
    assert read("app,billing,shipping", rows, texts=[*TEXTS[:120], "Total"])[1] == SETS


def test_full_width_letters_spell_the_same_label(read):
    assert read("label", ["ＯＫ", *["ok", "bad"] * 9])[1] == ["ok", *["ok", "bad"] * 9]


def test_a_full_stop_makes_no_new_label(read):
    cells = ["billing", "app", "v1.", "v1"] * 9
    assert read("label", [*cells, "Billing."])[1] == [*cells, "billing"]
