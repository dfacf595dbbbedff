import dataclasses
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spebert_tf import SpebertError, TrainSettings
from spebert_tf.data.examples import Dataset, Example, Split
from spebert_tf.data.questions.label import Label
from spebert_tf.learning.heads import label_names
from spebert_tf.models.hub import download
from spebert_tf.models.hub.encoders import open_encoder
from spebert_tf.models.hub.presets import pair_encoder
from spebert_tf.recipes.timing import Machine
from spebert_tf.recipes.train import choices
from spebert_tf.recipes.train.rows import Rows

CPU, GPU = Machine(False, "bfloat16", 2e11), Machine(True, "none", 2e13)


def dataset(rows, language="en"):
    examples = [Example(i, (text,), label, i) for i, (text, label) in enumerate(rows, 1)]
    labels = tuple(sorted({label for _, label in rows}))
    return Dataset("own", {"train": Split(examples, None)}, Label(labels), language, 1)


def chosen(rows=300, words=10, machine=CPU, language="en", labels=2, **flags):
    data = dataset([("word " * words, str(i % labels)) for i in range(rows)], language)
    settings = TrainSettings(**flags)
    made = choices.choose(settings, data, machine, settings.bert_model or pair_encoder(language))
    return types.SimpleNamespace(**made.to_json())


def test_the_encoder_goes_by_language_hardware_and_time():
    assert (chosen().bert_model, chosen().mixed_precision) == ("minilm", "bfloat16")
    assert chosen(language="de").bert_model == "multilingual-minilm"
    assert chosen(machine=GPU).bert_model == chosen(time_limit=30).bert_model == "mpnet"
    tight = chosen(rows=50_000, time_limit=2)
    assert (tight.bert_model, tight.expected_seconds < 120) == ("minilm", True)
    assert tight.num_train_epochs < chosen(rows=50_000).num_train_epochs
    assert open_encoder("minilm").is_sentence_encoder


def test_mpnet_stands_in_only_if_it_can_be_fetched(monkeypatch, caplog):
    def unless_mpnet(hub_name):
        if "mpnet" in hub_name:
            raise SpebertError(f"Cannot fetch {hub_name}.")
        return fetch(hub_name)

    fetch = download.fetch_description
    monkeypatch.setattr(download, "fetch_description", unless_mpnet)
    assert chosen(machine=GPU).bert_model == chosen(time_limit=30).bert_model == "minilm"
    assert "Going on without sentence-transformers/all-mpnet-base-v2" in caplog.text


def test_a_tight_limit_plans_more_than_fits_and_leaves_the_cut_to_the_deadline():
    tight = chosen(rows=50_000, time_limit=2)
    uncut = chosen(rows=50_000, num_train_epochs=tight.num_train_epochs)
    assert tight.expected_seconds < 120 < uncut.expected_seconds


def test_a_strongly_penalised_head_is_for_enough_rows_and_few_labels():
    assert chosen().hedged
    assert not (chosen(rows=50).hedged or chosen(labels=20).hedged)


@pytest.mark.parametrize(
    ("questions", "flags", "epochs", "learning_rate"),
    [(2, {}, 3, 2.1e-4), (9, {}, 3, 2.6e-4), (3, {"tuned_question": "0"}, 2, 1.5e-4)],
)
def test_several_questions_get_longer_steps_and_all_the_epochs(
    questions, flags, epochs, learning_rate
):
    one = dataset([("word " * 10, str(i % 2)) for i in range(1000)])
    data = dataclasses.replace(one, each={str(name): one for name in range(questions)})
    made = choices.choose(TrainSettings(**flags), data, CPU, "minilm").settings
    assert (made.num_train_epochs, made.learning_rate) == (epochs, learning_rate)


def test_few_rows_train_contrastively_unless_a_head_must_score_the_epochs():
    assert [chosen(rows=n).contrastive for n in (32, 250, 251)] == [True, True, False]
    assert [chosen(rows=100, labels=n).contrastive for n in (8, 9)] == [True, False]
    assert [chosen(rows=100, train_batch_size=n).contrastive for n in (4, 3)] == [True, False]
    watched = chosen(rows=32, keep="best")
    assert (watched.contrastive, watched.num_train_epochs) == (False, 10)
    assert chosen(rows=32).num_train_epochs == 20


@pytest.mark.parametrize(
    ("case", "epochs", "learning_rate"),
    [
        ({"rows": 100}, 12.8, 1e-4),
        ({"rows": 200}, 4.3, 1.5e-4),
        ({"rows": 1000}, 2, 1.5e-4),
        ({"rows": 1001}, 3, 1e-4),
        ({"rows": 1000, "language": "de"}, 2, 1.5e-4),
        ({"rows": 1000, "bert_model": "mpnet"}, 2, 4.5e-5),
        ({"rows": 2000, "bert_model": "e5"}, 2, 3e-4),
        ({"rows": 4000, "bert_model": "e5"}, 3, 2e-4),
        ({"rows": 1000, "bert_model": "base"}, 3, 3e-5),
        ({"rows": 1000, "learning_rate": 0.0}, 3, 0),
        ({"rows": 1000, "num_train_epochs": 5}, 5, 1e-4),
        ({"rows": 1000, "train_batch_size": 8}, 3, 1e-4),
    ],
)
def test_a_few_hundred_rows_get_the_short_schedule_unless_a_flag_shapes_it(
    case, epochs, learning_rate
):
    choice = chosen(**case)
    assert (choice.num_train_epochs, choice.learning_rate) == (epochs, learning_rate)


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (("card_lost", "top-up"), ["card lost", "top up"]),
        (("+", "good"), []),
        (("C", "C++"), []),
        (("class 1", "class 2"), []),
    ],
)
def test_labels_are_examples_only_if_each_has_words_of_its_own(labels, names):
    assert label_names(labels) == names


def test_the_length_comes_from_the_data_and_a_given_flag_wins():
    assert [chosen(words=n).max_seq_length for n in (10, 200, 900)] == [128, 256, 512]
    assert chosen(words=900).share_cut == 1
    own = {"max_seq_length": 128, "train_batch_size": 32, "num_train_epochs": 3.0}
    picked = chosen(words=200, time_limit=1, mixed_precision="none", **own)
    assert {name: getattr(picked, name) for name in own} == own
    assert picked.mixed_precision == "none"


@pytest.mark.parametrize(
    ("rows", "expected"), [(3000, (3, 0)), (4000, (1, 0.1)), (10**5, (1, 0.05))]
)
def test_only_a_large_file_gives_up_rows(rows, expected):
    picked = chosen(rows=rows)
    assert (picked.num_folds, picked.dev_share) == expected


@given(
    st.lists(st.tuples(st.integers(0, 30), st.sampled_from("aaaabc")), min_size=4), st.booleans()
)
def test_no_text_is_both_trained_on_and_held_out(rows, in_folds):
    rows = [(f"Text {n}{' ' * i}", label) for i, (n, label) in enumerate([(31, "a"), *rows])]
    own = {"num_folds": 3, "dev_share": 0.0} if in_folds else {"num_folds": 1, "dev_share": 0.2}
    folds = Rows.of(dataset(rows), began_in_format=2).folds(**own, seed=0)
    for each in folds:
        trained, held = ({rows[i][0].rstrip() for i in side} for side in (each.trained, each.held))
        assert trained and held and not trained & held
    if in_folds:
        assert sorted(np.concatenate([each.held for each in folds])) == list(range(len(rows)))
