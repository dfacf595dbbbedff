import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from numpy.testing import assert_allclose

from spebert_tf import SpebertError
from spebert_tf.core.settings.groups import EncoderSettings
from spebert_tf.engine.optimizer import dense
from spebert_tf.models.hub.encoders import find_encoder
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.layout import Layout
from spebert_tf.models.keras.model import SentenceModel
from spebert_tf.models.keras.operations import written_gradients
from spebert_tf.models.keras.storage import load_pretrained
from spebert_tf.models.keras.tagger import PartTagger
from spebert_tf.models.stored.spec import HeadSpec, ModelSpec
from spebert_tf.text.batches import make_batch
from spebert_tf.text.features import Featurizer, Tokens
from tests import toys

LABELS = HeadSpec("head", "softmax", False, ("a", "b"))


def build(name, head=LABELS, *, padded=False, dtype="float32", load=True, settings=None, **spec):
    encoder = find_encoder(settings or EncoderSettings(bert_model=name))
    model = SentenceModel(
        ModelSpec(encoder.config, True, 40, (head,), **spec),
        encoder.vocabulary,
        padded=padded,
        matmul_dtype=dtype,
    )
    if load:
        load_pretrained(model, encoder)
    return model


def random_sequences(lengths=(2, 30, 5, 9, 14, 3, 7)):
    random = np.random.default_rng(0)
    return [
        Tokens(
            [2, *random.integers(4, 60, n - 2), 3],
            np.arange(n) >= n // 2,
            [0, *random.integers(0, 7, n - 2), 0],
        )
        for n in lengths
    ]


def test_states_are_within_1e_4_of_transformers():
    texts = [
        ("The grain was terrible.", "Wasn't it?"),
        ("A", "b"),
        ("A far longer sentence, " * 5, "too"),
    ]
    models = {name: build(name) for name in ("tiny", "minilm", "base")}
    sequences = [
        e.sequences[0]
        for e in Featurizer(models["tiny"].vocabulary, 40, "joint", None).encode(texts)
    ]
    folders = (str(find_encoder(EncoderSettings(bert_model=n)).weights().parent) for n in models)
    answers = toys.ask_peer(
        [("states", {"folder": f, "sequences": [s[:2] for s in sequences]}) for f in folders]
    )
    batch = make_batch(sequences)
    layout = Layout.of(batch)
    for model, answer in zip(models.values(), answers, strict=True):
        expected = np.concatenate([states for states, _ in answer])
        assert_allclose(model.encoder.flat(batch, layout, Dropout())[-1], expected, atol=1e-4)
        assert_allclose(model.encoder.padded(batch, layout, Dropout(), 40)[-1], expected, atol=1e-4)
        assert_allclose(
            model.embed(batch, Dropout()).vectors, [pooled for _, pooled in answer], atol=1e-4
        )


@pytest.mark.parametrize(
    "spec",
    [
        {"fusion": "none"},
        {"fusion": "wmean"},
        {"fusion": "concat", "parts": "main"},
        {"fusion": "parts_only", "random_parts": True},
        {"fusion": "mean", "parts": "learned", "pooling": "mean"},
    ],
)
def test_the_flat_path_has_the_padded_paths_loss_and_gradients(spec, toy_encoder):
    batch, actual = make_batch(random_sequences()), []
    for padded in (False, True):
        model = build(toy_encoder, padded=padded, **spec)
        head = model.heads["head"]
        with tf.GradientTape() as tape, written_gradients():
            logits = head.logits(model.embed(batch, Dropout()).vectors, Dropout())
            loss = tf.reduce_sum(head.example_losses(logits, tf.range(7.0) % 2))
        gradients = tape.gradient(loss, {k: w.variable for k, w in model.named_weights().items()})
        actual.append({"loss": loss} | {k: dense(g) for k, g in gradients.items() if g is not None})
    assert actual[0].keys() == actual[1].keys()
    assert np.abs(actual[0]["embeddings.word_embeddings.weight"]).max() > 1e-3
    for name in actual[0]:
        assert_allclose(actual[0][name], actual[1][name], atol=2e-6, rtol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("name", "head", "fusion", "count"),
    [
        ("base", LABELS, "wmean", 110_075_907),
        ("base", HeadSpec("head", "bins", True, score_range=(1, 5)), "concat", 110_080_517),
        ("base", HeadSpec("head", "bins", True, score_range=(0, 5)), "concat", 110_082_054),
        ("chinese", HeadSpec("head", "bins", True, score_range=(0, 5)), "concat", 102_867_462),
        ("base", LABELS, "none", 110_074_370 - 590_592),
    ],
)
def test_parameter_counts_are_table_7s(name, head, fusion, count):
    model = build(name, head, fusion=fusion, load=False)
    assert model.parameter_count() == sum(v.shape.num_elements() for v in model.weights) == count


def test_masks_leave_out_special_tokens_and_fall_back_when_empty(toy_encoder):
    sequences = [
        Tokens([2, 9, 9, 3, 9, 3], [0] * 6, [0, 1, 4, 0, 5, 0]),
        Tokens([2, 9, 9, 3], [0] * 4, [0, 1, 0, 0]),
    ]
    for parts, expected in (("other", "0010100110"), ("main", "0100000100"), ("all", "0110100110")):
        mask = (
            build(toy_encoder, fusion="mean", parts=parts)
            .embed(make_batch(sequences), Dropout())
            .mask
        )
        assert "".join(str(int(weight)) for weight in mask) == expected


def test_random_masks_are_as_large_as_real_ones_and_ignore_the_batch(toy_encoder):
    sequences = random_sequences()
    batch = make_batch(sequences)
    models = [build(toy_encoder, fusion="mean", random_parts=flag) for flag in (False, True)]
    real, drawn = (
        np.split(m.embed(batch, Dropout()).mask, np.cumsum(batch.lengths)[:-1]) for m in models
    )
    assert [mask.sum() for mask in real] == [mask.sum() for mask in drawn]
    assert not np.array_equal(real[1], drawn[1])
    assert not any(mask[0] or mask[-1] for mask in drawn)
    assert np.array_equal(models[1].embed(make_batch(sequences[4:5]), Dropout()).mask, drawn[4])


def test_googles_checkpoint_layout_loads_to_the_same_weights(toy_encoder, tmp_path):
    tensors = safetensors.numpy.load_file(toy_encoder / "model.safetensors")
    stored = {
        "cls/predictions/output_bias": np.zeros(3),
        "bert/pooler/dense/kernel/adam_m": np.zeros(3),
    }
    for name, value in tensors.items():
        stem, _, kind = ("bert/" + name.replace("layer.", "layer_").replace(".", "/")).rpartition(
            "/"
        )
        if "LayerNorm" in stem:
            stored[f"{stem}/{'gamma' if kind == 'weight' else 'beta'}"] = value
        elif stem.endswith("_embeddings"):
            stored[stem] = value
        else:
            stored[f"{stem}/{kind.replace('weight', 'kernel')}"] = value.T
    prefix = tmp_path / "bert_model.ckpt"
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=list(stored),
        shape_and_slices=[""] * len(stored),
        tensors=list(stored.values()),
    )
    shutil.copy(toy_encoder / "config.json", tmp_path / "bert_config.json")
    shutil.copy(toy_encoder / "vocab.txt", tmp_path)
    by_flags = EncoderSettings(
        init_checkpoint=prefix,
        bert_config_file=tmp_path / "bert_config.json",
        vocab_file=tmp_path / "vocab.txt",
    )
    for settings in (by_flags, EncoderSettings(bert_model=tmp_path)):
        loaded = build(None, settings=settings).encoder.named_weights()
        assert all(np.array_equal(loaded[name].get(), tensors[name]) for name in tensors)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 3}, "lacks the weights encoder.layer.2"),
        ({"num_hidden_layers": 1}, "no place for the weights encoder.layer.1"),
        ({"intermediate_size": 8}, r"intermediate.dense.weight has the shape \(32, 16\)"),
    ],
)
def test_loading_is_strict(changes, message, toy_encoder, tmp_path):
    config = shutil.copytree(toy_encoder, tmp_path / "copy") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(SpebertError, match=message):
        build(config.parent)


def test_the_taggers_window_stays_inside_its_sequence():
    windows = PartTagger.windows(Layout.of(make_batch(random_sequences((2, 4)))))
    assert windows.numpy().tolist() == [
        [0, 0, 0, 1],
        [1, 0, 1, 1],
        [2, 2, 2, 3],
        [3, 2, 3, 4],
        [2, 3, 4, 5],
        [3, 4, 5, 5],
    ]


def test_the_tagger_leaves_a_mask_empty_only_if_that_is_likely(toy_encoder):
    model = build(toy_encoder, fusion="mean", tagger_units=4)
    model.tagger.classifier.bias.assign(np.log([0.8, 1e-9, 1e-9, 1e-9, 0.2, 1e-9, 1e-9], dtype="f"))
    batch = make_batch(random_sequences((4, 12)))  # No token at all: 0.8 ** 2 and 0.8 ** 10.
    mask = model.embed(batch, Dropout(), tag=True).mask.numpy()
    assert (mask[:4].sum(), mask[4:].sum()) == (2, 1)
