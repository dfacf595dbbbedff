"""Labels that are numbers may be ratings, whose order helps, or ids, whose order means nothing."""

import numpy as np
import pytest

import spebert_tf
from spebert_tf.data.questions.label import Label
from spebert_tf.learning.heads import Learner
from spebert_tf.recipes.train import choices
from spebert_tf.runs.config import read_config
from tests import toys
from tests.recipes.test_choices import CPU, dataset

LEARNER = Learner(Label(tuple("12345")), ordinal=True)


def calibrated(centres):
    """The calibration of a plain and an ordinal head, and their accuracy without and with it."""
    draw = np.random.default_rng(0)
    gold = draw.integers(5, size=3200)
    features = (centres[gold] + draw.normal(size=(3200, 100))).astype(np.float32)
    targets = LEARNER.targets(gold)
    heads = LEARNER.fit(features[:200], targets[:200])
    held = np.stack([head.logits(features[200:400]) for head in heads])
    calibration = LEARNER.calibrate(held, targets[200:400]).scaling
    guesses = [h.logits(features[400:]).argmax(1) for h in (heads[0], calibration.merged(heads))]
    return calibration, *(np.mean(guess == gold[400:]) for guess in guesses)


def test_ratings_gain_from_their_order():
    _, plain, both = calibrated(np.outer(range(5), np.full(100, 0.15)))
    assert both > plain + 0.03


def test_ids_give_the_ordinal_head_no_weight():
    calibration, plain, both = calibrated(3 * np.eye(5, 100))
    assert not calibration.scales[-1].any()
    assert both == pytest.approx(plain, abs=0.005)


@pytest.mark.parametrize(
    ("labels", "tried"), [("1 2 10", True), ("-1 0 0.5", True), ("0 1", False), ("1 2 many", False)]
)
def test_it_is_tried_on_three_numbers_or_more(labels, tried):
    data = dataset([("word", label) for label in labels.split()] * 9)
    assert choices.choose(spebert_tf.TrainSettings(), data, CPU, "minilm").ordinal is tried


def test_a_file_of_ratings_trains_and_predicts_them(quick, tmp_path):
    moods = {"1": "never never", "2": "never good", "10": "good good"}
    rows = [
        (f"{moods[stars]} {moods[stars]} {text.split()[-2]}", stars)
        for (text, _), stars in zip(toys.demo_rows(), [*moods] * 30, strict=False)
    ]
    file = toys.write_csv(tmp_path / "stars.csv", [("text", "label"), *rows])
    run = spebert_tf.train(quick(tmp_path / "run", train_file=file, dev_share=0.3))
    assert read_config(run.folder).recipe["ordinal"]
    predicted = spebert_tf.load(run.folder).predict([f"{mood} {mood}" for mood in moods.values()])
    assert [p.label for p in predicted] == [*moods]
