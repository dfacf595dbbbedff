import math

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
import tf_keras
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from spebert_tf import ConcatFusion, MeanFusion, PartPooling, SpebertError, WeightedMeanFusion
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.heads import (
    HEAD_KINDS,
    distributions_to_scores,
    scores_to_distributions,
)
from spebert_tf.models.keras.operations import gelu, standardize, written_gradients
from spebert_tf.models.stored.model import score_bins
from spebert_tf.models.stored.spec import HeadSpec

CLE, SPE = tf.constant([[1.0, 2.0]]), tf.constant([[3.0, -2.0]])


def test_equation_5_padded_and_flat():
    states = tf.constant([[[1.0, 2], [3, 4], [5, 12]], [[7, 7], [8, 8], [9, 9]]])
    mask = tf.constant([[1, 0, 1], [0, 0, 0]])
    assert_allclose(PartPooling()([states, mask]), [[3, 7], [0, 0]])
    flat = [tf.reshape(states, [6, 2]), tf.reshape(mask, [6]), tf.constant([0, 0, 0, 1, 1, 1])]
    assert_allclose(PartPooling()(flat), [[3, 7], [0, 0]])


def test_equations_6_and_7():
    assert_allclose(MeanFusion()([CLE, SPE]), [[2, 0]])
    assert_allclose(ConcatFusion()([CLE, SPE]), [[1, 2, 3, -2]])


def test_equations_8_and_9():
    layer = WeightedMeanFusion()
    layer([CLE, SPE])
    layer.set_weights([np.array([[2], [0.5], [-1], [0]]), np.array([math.log(3)])])
    assert_allclose(layer.gate([CLE, SPE]), [[0.75]], rtol=1e-6)  # sigmoid(2 + 1 - 3 + ln 3)
    assert_allclose(layer([CLE, SPE]), [[1.5, 1.0]], rtol=1e-6)


@pytest.mark.parametrize("fusion", [MeanFusion, ConcatFusion, WeightedMeanFusion])
def test_layers_train_save_and_reload_in_anyones_model(fusion, tmp_path):
    states, mask = tf_keras.Input([None, 4]), tf_keras.Input([None])
    fused = fusion()([states[:, 0], PartPooling()([states, mask])])
    model = tf_keras.Model([states, mask], tf_keras.layers.Dense(1)(fused))
    inputs = [np.random.default_rng(0).normal(size=(5, 3, 4)), np.ones((5, 3))]
    model.compile("sgd", "mse")
    assert model.train_on_batch(inputs, np.ones(5)) > model.test_on_batch(inputs, np.ones(5))
    model.save(tmp_path / "model.keras")
    assert_allclose(tf_keras.models.load_model(tmp_path / "model.keras")(inputs), model(inputs))


@pytest.mark.parametrize("layer", [PartPooling, MeanFusion, ConcatFusion, WeightedMeanFusion])
def test_keras_3_inputs_are_told_the_remedy(layer):
    with pytest.raises(SpebertError, match="import tf_keras"):
        layer()([tf.keras.Input([4]), tf.keras.Input([4])])


def test_scores_become_distributions_and_come_back():
    bins, scores = score_bins((0, 5)), [0, 0.4, 3, 3.6, 5]
    actual = scores_to_distributions(tf.constant(scores), bins)
    expected = [
        [1, 0, 0, 0, 0, 0],
        [0.6, 0.4, 0, 0, 0, 0],
        [0, 0, 0, 1, 0, 0],
        [0, 0, 0, 0.4, 0.6, 0],
        [0, 0, 0, 0, 0, 1],
    ]
    assert_allclose(actual, expected, atol=1e-6)
    assert_allclose(distributions_to_scores(actual, bins), scores, atol=1e-6)
    assert score_bins((1, 5)).tolist() == [1, 2, 3, 4, 5]


@given(st.integers(-50, 50), st.sampled_from([0.5, 1, 2, 4, 10, 11, 100]), st.floats(0, 1))
def test_any_score_is_its_distributions_expectation(low, span, share):
    bins, score = score_bins((low, low + span)), low + span * share
    actual = scores_to_distributions(tf.constant([score], tf.float32), bins).numpy()[0]
    assert (actual.sum(), actual @ bins) == pytest.approx((1, score), abs=5e-3)


def head(kind, sequences=1, weights=None, **spec):
    layer = HEAD_KINDS[kind](HeadSpec("head", kind, sequences == 2, **spec), sequences, 2, 0)
    if weights is not None:
        layer.dense.set_weights([np.array(weights), np.zeros(len(weights[0]))])
    return layer


def test_equations_3_and_10():
    layer = head("softmax", weights=[[0, math.log(3)], [0, 0]], labels=("a", "b"))
    logits = layer.logits(CLE, Dropout())
    assert_allclose(layer.predictions(logits), [[0.25, 0.75]], rtol=1e-6)
    assert_allclose(layer.example_losses(logits, tf.zeros(1)), [math.log(4)], rtol=1e-6)


def test_similarity_loss_is_cross_entropy_against_the_two_bins():
    layer, logits = head("bins", score_range=(1, 3)), tf.math.log([[0.5, 0.25, 0.25]])
    assert_allclose(layer.predictions(logits), [1.75], rtol=1e-6)
    assert_allclose(
        layer.example_losses(logits, tf.constant([1.25])), [1.25 * math.log(2)], rtol=1e-6
    )


def test_speedy_heads():
    pair = tf.constant([[3.0, 4.0], [1.0, 0.0]])
    cosine = head("cosine", 2, score_range=(0, 5))
    logits = cosine.logits(pair, Dropout())
    assert_allclose(
        [cosine.predictions(logits), cosine.example_losses(logits, tf.ones(1))],
        [[3], [4]],
        rtol=1e-5,
    )
    rich = head("logistic", 2, [[10.0**-i] for i in range(8)], pair_features="rich")
    assert_allclose(rich.logits(pair, Dropout()), [[3.410243]], rtol=1e-6)  # u, v, |u - v|, u * v
    assert_allclose(rich.predictions(tf.math.log([[3.0]])), [[0.25, 0.75]], rtol=1e-6)
    assert_allclose(
        rich.example_losses(tf.math.log([[3.0]]), tf.zeros(1)), [math.log(4)], rtol=1e-6
    )


def test_dropout_is_a_function_of_seed_and_site_at_the_stated_rate():
    def masks(step):
        dropout = Dropout(tf.constant([7, step], tf.int64))
        return [dropout.apply(tf.ones([301, 333]), 0.1).numpy() for _ in range(2)]

    (first, second), (again, _), (later, _) = masks(1), masks(1), masks(2)
    assert np.array_equal(first, again)
    assert (np.mean(first == 0), first.mean()) == pytest.approx((0.1, 1), abs=0.004)
    for other in (second, later):
        assert np.mean((first == 0) & (other == 0)) == pytest.approx(0.01, abs=0.002)


@pytest.mark.parametrize(("dtype", "rounding"), [("float32", 1e-6), ("bfloat16", 2**-8)])
def test_gelu_and_its_slope_are_the_exact_ones_rounded(dtype, rounding):
    inputs = tf.cast(tf.linspace(-6.0, 6.0, 193), dtype)  # Sixteenths, which both types hold.
    with tf.GradientTape() as tape, written_gradients():
        tape.watch(inputs)
        outputs = gelu(inputs)
    x, normal = np.linspace(-6, 6, 193), scipy.stats.norm
    exact = [x * normal.cdf(x), normal.cdf(x) + x * normal.pdf(x)]
    rounded = tf.cast([outputs, tape.gradient(outputs, inputs)], tf.float32)
    np.testing.assert_allclose(rounded, exact, rtol=rounding, atol=1e-6)


def test_standardize_has_the_values_and_gradient_of_keras_layer_norm():
    inputs, weights = tf.unstack(tf.random.stateless_normal([2, 5, 8], [1, 2], mean=3.0))
    keras_norm = tf_keras.layers.LayerNormalization(epsilon=0.1, center=False, scale=False)
    results = []
    for norm in (lambda x: standardize(x, 0.1), keras_norm):
        with tf.GradientTape() as tape, written_gradients():
            tape.watch(inputs)
            outputs = norm(inputs) * weights
        results.append([outputs, tape.gradient(outputs, inputs)])
    np.testing.assert_allclose(*results, atol=1e-5)
