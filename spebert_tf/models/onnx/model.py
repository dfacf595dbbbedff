"""The twin of models/keras/model.py: token ids to embeddings and answers."""

import tempfile
from pathlib import Path

import numpy as np

from spebert_tf.models.hub.config import NGRAM_ENCODER
from spebert_tf.models.onnx import int8_texts, recalibration, runtime
from spebert_tf.models.onnx.aspects import Sentences
from spebert_tf.models.onnx.attention import GraphLayout
from spebert_tf.models.onnx.encoder import EncoderGraph
from spebert_tf.models.onnx.fusion import fuse
from spebert_tf.models.onnx.graph import Graph, GraphOutputs, Value
from spebert_tf.models.onnx.heads import head_outputs
from spebert_tf.models.onnx.long_texts import Windowed, ngram_logits, ngram_mean
from spebert_tf.models.onnx.parts import part_mask
from spebert_tf.models.onnx.weights import ACTIVATIONS, Float32, Int8, Weights, unit
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.models.stored.spec import QUERIES, HeadSpec, ModelSpec


def write_graphs(model: StoredModel, folder: Path, default: HeadSpec, *, int8: bool) -> None:
    """Writes the encoder's graph, with the `default` head if that reads one sequence, and a small
    graph for each head.
    """
    spec, weights = model.spec, Weights(model.weights)
    arithmetic = Int8(iter(_calibrate(model, weights, folder))) if int8 else Float32()
    g = Graph()
    outputs = _embed(g, model, weights, arithmetic)
    if spec.sequences_of(default) == 1:
        embedded = {name: value for name, (value, _) in outputs.items()}
        outputs = {**head_outputs(spec, default, weights, embedded), **outputs}
    g.save(folder / runtime.GRAPH_FILE, outputs)
    for head in spec.heads:
        (folder / runtime.head_file(head.name)).write_bytes(head_graph(model, head))
    recalibration.write_into(folder, spec, default=default.name)


def write_encoder(model: StoredModel, path: Path) -> None:
    """Writes the encoder's graph alone, in float32."""
    g = Graph()
    outputs = _embed(g, model, Weights(model.weights), Float32())
    g.save(path, {name: output for name, output in outputs.items() if name != "embedding"})


def write_states(model: StoredModel, path: Path) -> None:
    """What a model of aspects is fitted to: the `vectors`, and the `states` of all the tokens."""
    g = Graph()
    vectors, others = _pooled(model, Weights(model.weights), Float32(), _inputs(g))
    g.save(path, {"vectors": (vectors, ["sequences", model.spec.embedding_size]), **others})


def head_graph(model: StoredModel, head: HeadSpec, *, logits: bool = False) -> bytes:
    """From the encoder's `vectors` to the head's answers."""
    g, spec = Graph(), model.spec
    sizes = {"vectors": spec.embedding_size}
    if spec.has_ngram_head:
        sizes["ngram_logits"] = head.question.units
    if spec.aspects:
        sizes["aspect_logits"] = head.question.units
    inputs = {name: g.input(name, np.float32, ["sequences", n]) for name, n in sizes.items()}
    return g.serialized(head_outputs(spec, head, Weights(model.weights), inputs, logits=logits))


def _inputs(g: Graph) -> tuple[GraphLayout, Value, Value]:
    ids, mask, segments = (g.input(n, np.int64, ["sequences", "tokens"]) for n in runtime.INPUTS)
    layout = GraphLayout(g, mask)
    return layout, layout.flat(ids), layout.flat(segments)


def _calibrate(model: StoredModel, weights: Weights, folder: Path) -> list[np.ndarray]:
    """Runs the float encoder, for the ranges that `Int8` takes."""
    g, arithmetic = Graph(), Float32()
    layout, ids, segments = _inputs(g)
    EncoderGraph(g, model.spec.encoder, weights, layout, arithmetic).states(ids, segments)
    outputs: GraphOutputs = {
        f"range_{index}": (g.ReduceMax(g.Abs(x), [0], keepdims=0), [model.spec.encoder.hidden_size])
        for index, x in enumerate(arithmetic.dense_inputs)
    }
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        g.save(path := Path(scratch, "ranges.onnx"), outputs)
        return int8_texts.largest_outputs(path, model.spec, model.vocabulary)


def _embed(g: Graph, model: StoredModel, weights: Weights, arithmetic: Float32) -> GraphOutputs:
    spec = model.spec
    layout, ids, segments = _inputs(g)
    shape: list[int | str] = ["sequences", spec.embedding_size]
    if spec.windows:
        cut = Windowed(layout, spec.windows)
        inputs = cut.layout, ids[cut.tokens], segments[cut.tokens]
        vectors, others = _pooled(model, weights, arithmetic, inputs)
        vectors = cut.mean(vectors)
    elif spec.aspects:
        vectors, others = _by_sentence(model, weights, arithmetic, (layout, ids, segments))
    else:
        vectors, others = _pooled(model, weights, arithmetic, (layout, ids, segments))
    if spec.has_ngram_head:
        logits = ngram_logits(spec, weights, layout, ids)
        others = {**others, "ngram_logits": (logits, ["sequences", spec.heads[0].question.units])}
    embedding = unit(vectors) if spec.normalize else vectors
    return {"embedding": (embedding, shape), "vectors": (vectors, shape), **others}


def _by_sentence(
    model: StoredModel,
    weights: Weights,
    arithmetic: Float32,
    inputs: tuple[GraphLayout, Value, Value],
) -> tuple[Value, GraphOutputs]:
    """For a model of aspects: each text's vector, which is the mean of its sentences'."""
    spec, (layout, ids, segments) = model.spec, inputs
    cut = Sentences(model, layout, ids)
    ids, segments = ids[cut.tokens], segments[cut.tokens]
    each, others = _pooled(model, weights, arithmetic, (cut.layout, ids, segments))
    vectors = cut.mean(each)

    def logits(own: Value) -> Value:
        return head_outputs(spec, spec.heads[0], weights, {"vectors": own}, logits=True)["logits"][
            0
        ]

    return vectors, cut.outputs(model, ids, others["states"][0], (logits(each), logits(vectors)))


def _pooled(
    model: StoredModel,
    weights: Weights,
    arithmetic: Float32,
    inputs: tuple[GraphLayout, Value, Value],
) -> tuple[Value, GraphOutputs]:
    """Each sequence's vector, and the outputs that explain its pooling."""
    spec, (layout, ids, segments) = model.spec, inputs
    g = ids.graph
    if spec.encoder.model_type == NGRAM_ENCODER:
        return _through_dense(spec, weights, ngram_mean(spec, weights, layout, ids)), {}
    starts = layout.starts.reshape(-1)
    only_first = spec.pooling in ("cls", "first") and spec.fusion == "none" and not spec.aspects
    encoder = EncoderGraph(g, spec.encoder, weights, layout, arithmetic)
    states = encoder.states(ids, segments, starts if only_first else None)
    if spec.queries:
        vectors = layout.attended(states[-1], weights[QUERIES])
    elif spec.pooling == "mean":
        vectors = layout.mean(states[-1], layout.present.astype(np.float32))
    elif spec.pooling == "max":
        vectors = g.ReduceMax(states[-1][layout.tokens], [1], keepdims=0)
    else:
        vectors = states[-1] if only_first else states[-1][starts]
    if spec.pooling == "cls":
        vectors = g.Tanh(weights.dense("pooler.dense", vectors))
    vectors = _through_dense(spec, weights, vectors)
    explanations: dict[str, tuple[Value, list[int | str]]] = {}
    if spec.aspects:
        explanations["states"] = (states[-1], ["all_tokens", spec.encoder.hidden_size])
    if spec.fusion != "none":
        mask, empty = part_mask(model, weights, layout, ids, states)
        part = _through_dense(spec, weights, layout.mean(states[-1], mask))
        if spec.part_projection:
            part = g.Tanh(weights.dense("part_projection", part))
        vectors, gate = fuse(spec.fusion, vectors, part, weights)
        explanations["part_mask"] = (mask, ["sequences", "longest"])
        explanations["empty_mask"] = (empty.astype(np.float32).reshape(-1), ["sequences"])
        if gate:
            explanations["gate_weight"] = (gate.reshape(-1), ["sequences"])
    return vectors, explanations


def _through_dense(spec: ModelSpec, weights: Weights, vectors: Value) -> Value:
    for index, layer in enumerate(spec.dense):
        vectors = ACTIVATIONS[layer.activation](weights.dense(f"dense.{index}", vectors))
    return vectors
