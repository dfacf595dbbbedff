"""Cuts long sequences into windows that the encoder can read, inside the graph.

So a caller feeds a whole text, and needs to know nothing of them.
Shapes: B sequences, T tokens in all, N windows in all.
"""

import numpy as np

from spebert_tf.model_folder.spec import Windows
from spebert_tf.onnx_graph.graph import Value
from spebert_tf.onnx_graph.layout import Layout


class Windowed:
    """A text's windows are equally long and evenly spaced, from its first token to its last.

    They cover all of it, unless that takes more than `windows.most`. Each has its [CLS] and [SEP].

    Attributes:
        layout: of the windows, each as a sequence.
        tokens: for each of the windows' tokens, its index among the texts' T.
    """

    def __init__(self, texts: Layout, windows: Windows) -> None:
        g, room = texts.lengths.graph, windows.length - 2
        inner = texts.lengths - 2  # [B, 1]
        counts = g.Clip((inner + (room - 1)) / room, 1, windows.most)
        sizes = g.Min((inner + counts - 1) / counts, room)
        self._by_text = Layout(g, (g.Range(0, windows.most, 1) < counts).astype(np.int64))

        text, number = self._by_text.rows, self._by_text.positions.expand(1)  # [N] and [N, 1]
        skipped = number * (inner - sizes)[text] / g.Max(counts - 1, 1)[text]
        columns, last = g.Range(0, windows.length, 1), sizes[text] + 1
        places = g.Where(columns < last, columns + skipped, inner[text] + 1)
        places = g.Where(columns > 0, places, 0)
        self.layout = Layout(g, (last >= columns).astype(np.int64))
        self.tokens = self.layout.flat(places + texts.starts[text])

    def mean(self, vectors: Value) -> Value:
        """[N, size] -> [B, size]."""
        return self._by_text.mean(vectors, self._by_text.present.astype(np.float32))
