"""Long texts inside the graph: their windows, and their n-grams, which a student reads too.

So a caller feeds a whole text, and needs to know nothing of them.
Shapes: B sequences, T tokens in all, N windows in all.

Shapes: B sequences, T tokens in all, G distinct n-grams in all, U units of output.
"""

import numpy as np

from spebert_tf.models.onnx.attention import GraphLayout
from spebert_tf.models.onnx.graph import Value
from spebert_tf.models.onnx.weights import Weights, int8_lookup
from spebert_tf.models.stored.model import NGRAM_TABLE
from spebert_tf.models.stored.spec import NGRAM_WEIGHTINGS, ModelSpec, Windows
from spebert_tf.text.ngrams import pair_columns


class Windowed:
    """A text's windows are equally long and evenly spaced, from its first token to its last.

    They cover all of it, unless that takes more than `windows.most`. Each has its [CLS] and [SEP].

    Attributes:
        layout: of the windows, each as a sequence.
        tokens: for each of the windows' tokens, its index among the texts' T.
    """

    def __init__(self, texts: GraphLayout, windows: Windows) -> None:
        g, room = texts.lengths.graph, windows.length - 2
        inner = texts.lengths - 2  # [B, 1]
        counts = g.Clip((inner + (room - 1)) / room, 1, windows.most)
        sizes = g.Min((inner + counts - 1) / counts, room)
        self._by_text = GraphLayout(g, (g.Range(0, windows.most, 1) < counts).astype(np.int64))

        text, number = self._by_text.rows, self._by_text.positions.expand(1)  # [N] and [N, 1]
        skipped = number * (inner - sizes)[text] / g.Max(counts - 1, 1)[text]
        columns, last = g.Range(0, windows.length, 1), sizes[text] + 1
        places = g.Where(columns < last, columns + skipped, inner[text] + 1)
        places = g.Where(columns > 0, places, 0)
        self.layout = GraphLayout(g, (last >= columns).astype(np.int64))
        self.tokens = self.layout.flat(places + texts.starts[text])

    def mean(self, vectors: Value) -> Value:
        """[N, size] -> [B, size]."""
        return self._by_text.mean(vectors, self._by_text.present.astype(np.float32))


def ngram_columns(spec: ModelSpec, ids: Value) -> tuple[Value, Value]:
    """[T] -> twice [T]: the columns of the 1-gram and the 2-gram that start at each token."""
    g = ids.graph
    following = g.Concat(g.Slice(ids, [1], [2**62]), g.Slice(ids, [0], [1]), axis=0)
    return ids, pair_columns(ids, following, spec.encoder.vocab_size, spec.ngram_buckets)


def ngram_mean(spec: ModelSpec, weights: Weights, layout: GraphLayout, ids: Value) -> Value:
    """[B, size]: a student's pooled vectors. Its table is always in int8."""
    words, pairs = (int8_lookup(weights[NGRAM_TABLE], own) for own in ngram_columns(spec, ids))
    return layout.mean(words + pairs, layout.present.astype(np.float32))


def ngram_logits(spec: ModelSpec, weights: Weights, layout: GraphLayout, ids: Value) -> Value:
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


def _sum_by_row(values: Value, rows: Value, layout: GraphLayout, units: int) -> Value:
    """[G, U] and [G] -> [B, U]."""
    g = values.graph
    zeros = layout.lengths.astype(np.float32) * np.zeros(units)
    places = g.Expand(rows.expand(1), [1, units])
    return g.ScatterElements(zeros, places, values, reduction="add")
