import numpy as np
import pytest
import tensorflow as tf
from official.nlp.optimization import WarmUp
from tensorflow.python.framework import kernels

from spebert_tf.core.settings.groups import OptimizerSettings, RunSettings
from spebert_tf.data.questions.label import Label
from spebert_tf.engine import optimizer
from spebert_tf.engine.devices import Devices
from spebert_tf.engine.objectives import Objective
from spebert_tf.engine.stages import Stage
from spebert_tf.engine.step import Stepper
from spebert_tf.models.keras.layout import BATCH_SPEC
from spebert_tf.models.keras.weights import Weight
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.runs import results
from tests.models.test_model import LABELS, build


@pytest.mark.parametrize("corrected", [True, False])
def test_updates_equal_a_reference_adamw_with_clipping(corrected):
    random = np.random.default_rng(0)
    names = ("table.weight", "dense.weight", "dense.bias", "LayerNorm.weight")
    values = {name: random.normal(size=(6, 3)) for name in names}
    adam = optimizer.AdamW(
        {
            # The first two are stored as matrices, and the others as vectors.
            name: Weight(
                tf.Variable(value, dtype=tf.float32), (6, 3) if name in names[:2] else (18,)
            )
            for name, value in values.items()
        },
        OptimizerSettings(bias_correction=corrected),
    )
    first, second = (dict.fromkeys(names, 0.0) for _ in range(2))
    for count, size in enumerate([3, 1e-2, 1e-6, 0.5, 10], 1):
        gradients = {name: random.normal(0, size, (6, 3)) for name in names}
        given = {name: tf.constant(value, tf.float32) for name, value in gradients.items()}
        rows = random.integers(0, 4, 6)  # Repeats, and rows that are never seen.
        given["table.weight"] = tf.IndexedSlices(
            given["table.weight"], tf.constant(rows), tf.constant([6, 3])
        )
        gradients["table.weight"] = np.eye(6)[rows].T @ gradients["table.weight"]
        adam.apply(
            given,
            optimizer.global_norm(list(given.values())),
            tf.constant(0.1),
            tf.constant(count, tf.float64),
        )
        clip = min(1, 1 / np.sqrt(sum(np.sum(g**2) for g in gradients.values())))
        for name, gradient in gradients.items():
            first[name] = 0.9 * first[name] + 0.1 * clip * gradient
            second[name] = 0.999 * second[name] + 0.001 * (clip * gradient) ** 2
            biases = (1 - 0.9**count, 1 - 0.999**count) if corrected else (1, 1)
            step = first[name] / biases[0] / (np.sqrt(second[name] / biases[1]) + 1e-6)
            values[name] = values[name] - 0.1 * (step + 0.01 * values[name] * (name in names[:2]))
            # In float32, 1 - 0.999 is off by 1.3e-5 of itself.
            np.testing.assert_allclose(adam.variables[name], values[name], atol=2e-5)


def test_the_schedule_is_berts():
    reference = WarmUp(2e-5, lambda step: 2e-5 * (1 - step / 50), warmup_steps=5)
    found = [optimizer.learning_rate_at(step, 50, 2e-5, 0.1) for step in range(50)]
    assert found == pytest.approx(
        [float(reference(tf.constant(float(s)))) for s in range(50)], rel=1e-5
    )


def objective(name, rows):
    return Objective(name, np.arange(rows), None, None, None)


def test_each_epoch_is_a_new_full_shuffle_and_resumes_at_any_step():
    stage = Stage("train", [objective("a", 1000), objective("b", 50)], 32, 2, 0.0, seed=1)
    batches = [(o.name, rows.tolist()) for o, rows in stage.batches()]
    epochs = [
        [row for name, rows in half if name == "a" for row in rows]
        for half in (batches[:34], batches[34:])
    ]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(1000))
    assert epochs[0] != epochs[1]
    assert np.mean(epochs[0][:100]) == pytest.approx(500, abs=100)  # A sorted file is mixed.
    assert [(o.name, rows.tolist()) for o, rows in stage.batches(41)] == batches[41:]


def test_balanced_weights_are_scikit_learns():
    weights = objective("a", 8).balanced(np.array([0.0] * 6 + [1.0] * 2)).row_weights
    assert weights.tolist() == pytest.approx([8 / 12] * 6 + [8 / 4] * 2)


def test_scores_by_hand():
    two = Label(("no", "yes")).score(np.array([1, 1, 1, 0]), np.array([1, 0, 0, 0]))
    assert [
        two[k] for k in ("accuracy", "precision", "recall", "f1", "majority_baseline")
    ] == pytest.approx([0.5, 1, 1 / 3, 0.5, 0.75])
    three = Label(tuple("abc")).score(np.array([0, 1, 2, 2]), np.array([0, 2, 2, 2]))
    assert three["f1"] == pytest.approx((1 + 0 + 0.8) / 3)
    by_head = {
        "sentiment": {"accuracy": 0.463},
        "paraphrase": {"accuracy": 0.708},
        "similarity": {"pearson": 0.833},
    }
    overall = results.multitask_scores({k: v | {"examples": 1} for k, v in by_head.items()})[
        "overall"
    ]
    assert round(overall, 3) == 0.696  # Speedy SBERT's Table 2.


def _operations(graph):
    definition = graph.as_graph_def()
    return [*definition.node, *(node for f in definition.library.function for node in f.node_def)]


def _has_gpu_kernel(node):
    def fits(constraint):
        return (
            constraint.name not in node.attr
            or node.attr[constraint.name].type in constraint.allowed_values.list.type
        )

    registered = kernels.get_registered_kernels_for_op(node.op).kernel
    return any(
        k.device_type in ("GPU", "DEFAULT") and all(map(fits, k.constraint)) for k in registered
    )


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow has no GPU kernels")
@pytest.mark.parametrize(
    ("head", "spec", "dtype"),
    [
        (LABELS, {"fusion": "wmean"}, "float32"),
        (
            HeadSpec("head", "bins", True, score_range=(0, 5)),
            {"fusion": "concat", "random_parts": True},
            "float16",
        ),
        (
            HeadSpec("head", "logistic", True, pair_features="rich"),
            {"pair_encoding": "separate", "fusion": "mean", "parts": "learned"},
            "bfloat16",
        ),
        (
            HeadSpec("head", "cosine", True),
            {"pair_encoding": "separate", "pooling": "mean"},
            "float32",
        ),
    ],
)
def test_every_operation_of_a_step_has_a_gpu_kernel(head, spec, dtype, toy_encoder):
    model = build(toy_encoder, head, dtype=dtype, **spec)
    layer = model.heads["head"]

    def losses(batch, targets, dropout):
        return layer.example_losses(
            layer.logits(model.embed(batch, dropout).vectors, dropout), targets
        )

    stepper = Stepper(
        model.named_weights(),
        Devices(RunSettings()),
        micro_batches=1 + (dtype == "bfloat16"),
        skip_overflows=dtype == "float16",
    )
    graph = (
        stepper.graph(Objective("head", None, None, (BATCH_SPEC, tf.TensorSpec([None])), losses))
        .get_concrete_function()
        .graph
    )
    nodes = [node for node in _operations(graph) if node.op != "Placeholder"]
    assert {"MatMul", "ResourceApplyAdam"} <= {node.op for node in nodes}
    assert {(node.op, node.name) for node in nodes if not _has_gpu_kernel(node)} == set()
    assert {node.attr["T"].type for node in nodes if node.op == "BiasAddGrad"} == {
        tf.float32.as_datatype_enum
    }
