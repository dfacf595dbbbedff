"""The twin of text/ngrams.py, learning/ngrams.py and modeling/student.py.

Shapes: B sequences, T tokens in all, G distinct n-grams in all, U units of output.
"""

import numpy as np

from spebert_tf.model_folder.shapes import NGRAM_TABLE
from spebert_tf.model_folder.spec import NGRAM_WEIGHTINGS, ModelSpec
from spebert_tf.onnx_graph.arithmetic import int8_lookup
from spebert_tf.onnx_graph.graph import Value
from spebert_tf.onnx_graph.layout import Layout
from spebert_tf.onnx_graph.weights import Weights
from spebert_tf.text.ngrams import pair_columns


def ngram_columns(spec: ModelSpec, ids: Value) -> tuple[Value, Value]:
    """[T] -> twice [T]: the columns of the 1-gram and the 2-gram that start at each token."""
    g = ids.graph
    following = g.Concat(g.Slice(ids, [1], [2**62]), g.Slice(ids, [0], [1]), axis=0)
    return ids, pair_columns(ids, following, spec.encoder.vocab_size, spec.ngram_buckets)


def ngram_mean(spec: ModelSpec, weights: Weights, layout: Layout, ids: Value) -> Value:
    """[B, size]: a student's pooled vectors. Its table is always in int8."""
    words, pairs = (int8_lookup(weights[NGRAM_TABLE], own) for own in ngram_columns(spec, ids))
    return layout.mean(words + pairs, layout.present.astype(np.float32))


def ngram_logits(spec: ModelSpec, weights: Weights, layout: Layout, ids: Value) -> Value:
    """[B, U]: what the n-grams add to the head's logits."""
    g, width = ids.graph, spec.ngram_columns
    keyed = (layout.rows * width + columns for columns in ngram_columns(spec, ids))
    keys, counts = g.unique(g.Concat(*keyed, axis=0))
    rows, columns = keys / width, keys % width
    frequencies = {"counts": g.Log(counts.astype(np.float32)) + 1.0, "presence": 1.0}
    logits = []
    for name in NGRAM_WEIGHTINGS:
        table = weights[f"ngrams.{name}.weight"].T
        scales = g.constant(weights[f"ngrams.{name}.scales"])
        values = (scales[columns] * frequencies[name]).expand(1)  # [G, 1]
        total = _sum_by_row(g.constant(table)[columns] * values, rows, layout, table.shape[1])
        logits.append(total / g.Sqrt(g.Max(_sum_by_row(values * values, rows, layout, 1), 1e-12)))
    return g.Sum(*logits)


def _sum_by_row(values: Value, rows: Value, layout: Layout, units: int) -> Value:
    """[G, U] and [G] -> [B, U]."""
    g = values.graph
    zeros = layout.lengths.astype(np.float32) * np.zeros(units)
    places = g.Expand(rows.expand(1), [1, units])
    return g.ScatterElements(zeros, places, values, reduction="add")
