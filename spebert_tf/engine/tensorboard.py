"""What a run writes for TensorBoard."""

import collections
import contextlib
import re
import statistics
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from tensorboard.plugins.hparams import api as hparams

from spebert_tf.core import files
from spebert_tf.data.questions.base import Question, Scores
from spebert_tf.engine.stages import Stage
from spebert_tf.models.outputs import Outputs
from spebert_tf.text.features import Tokens
from spebert_tf.text.vocabulary import Vocabulary

_POINTS_ON_A_CURVE = 200
_MOST_NAMED_LABELS = 20
_MOST_CELLS = 200  # On a side. More labels than that share cells.


class Summaries:
    """Writes to `folder`, or nowhere if that is None, as on every worker but the chief."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        with self._explaining():
            self._writer = (
                tf.summary.create_file_writer(str(folder))
                if folder
                else tf.summary.create_noop_writer()
            )

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            reason = OSError(error.message.partition("\n")[0].rpartition("; ")[2])
            raise files.write_error(self._folder or Path(), reason) from error

    @contextlib.contextmanager
    def _at(self, step: int) -> Iterator[None]:
        with self._explaining(), self._writer.as_default(step):
            yield
            self._writer.flush()

    def close(self) -> None:
        with contextlib.suppress(
            tf.errors.OpError
        ):  # Everything was flushed, or has failed already.
            self._writer.close()

    def scalars(self, prefix: str, values: Scores, step: int) -> None:
        with self._at(step):
            for name, value in values.items():
                if isinstance(value, float):
                    tf.summary.scalar(f"{prefix}/{name}", value)

    def hyperparameters(self, settings: Mapping[str, object]) -> None:
        with self._at(0):
            hparams.hparams({name: value for name, value in settings.items() if value is not None})

    def evaluation(
        self, prefix: str, evaluation: Outputs, step: int, *, picture: bool = True
    ) -> None:
        scores = {k: v for k, v in evaluation.scores.items() if k != "majority_baseline"}
        self.scalars(prefix, scores, step)
        question = evaluation.head.question
        with self._at(step):
            if not np.isnan(evaluation.gates).any():
                tf.summary.histogram(
                    f"{prefix}/gate", evaluation.gates, description="The weight of [CLS]."
                )
            if picture and self._folder and (question.exclusive or question.numeric):
                plot = predicted_against_gold if question.numeric else confusion_matrix
                pixels = plot(question, evaluation.gold, evaluation.predicted)
                tf.summary.image(f"{prefix}/{plot.__name__}", pixels[None])

    def part_weights(self, weights: Mapping[str, float], step: int) -> None:
        self.scalars("part_weights", dict(weights), step)
        with self._at(step):
            tf.summary.image("part_weights/plot", part_weights(weights)[None])

    def samples(self, prefix: str, rows: Sequence[Sequence[str]], step: int) -> None:
        """`rows` are (Markdown from `spelled`, gold, prediction)."""
        lines = ["| text (pooled words in bold) | gold | predicted |", "|---|---|---|"]
        lines += [
            f"| {text} | {_escaped(gold)} | {_escaped(answer)} |" for text, gold, answer in rows
        ]
        with self._at(step):
            tf.summary.text(f"{prefix}/samples", "\n".join(lines))

    @property
    def is_written(self) -> bool:
        return self._folder is not None

    def projector(
        self, embeddings: Mapping[str, np.ndarray], table: Sequence[Sequence[str]]
    ) -> None:
        """`table` has a header, and then a row about each vector of any of the `embeddings`."""
        if self._folder is None:
            return
        lines = ("\t".join(" ".join(cell.split()) or "(empty)" for cell in row) for row in table)
        files.write_text(self._folder / "projector_sentences.tsv", "\n".join(lines) + "\n")
        config = ""
        for name, vectors in embeddings.items():
            path = "projector_vectors.tsv" if len(embeddings) == 1 else f"projector_{name}.tsv"
            with files.atomic(self._folder / path) as scratch:
                np.savetxt(scratch, vectors, fmt="%.4g", delimiter="\t")
            config += (
                f'embeddings {{\n  tensor_name: "{name}"\n  tensor_path: "{path}"\n'
                '  metadata_path: "projector_sentences.tsv"\n}\n'
            )
        files.write_text(self._folder / "projector_config.pbtxt", config)


class Curves:
    """Averages the loss and the speed over enough steps to make a readable curve."""

    def __init__(self, summaries: Summaries, stage: Stage) -> None:
        self._summaries = summaries
        self._stage = stage
        self._total_steps = stage.total_steps
        self._losses: dict[str, list[float]] = collections.defaultdict(list)
        self._examples, self._seconds = 0, 0.0

    def add(
        self,
        step: int,
        objective: str,
        loss: float,
        learning_rate: float,
        examples: int,
        seconds: float,
    ) -> None:
        self._losses[objective].append(loss)
        self._examples += examples
        self._seconds += seconds
        if step % max(self._total_steps // _POINTS_ON_A_CURVE, 5) and step != self._total_steps:
            return
        values = {
            f"{name}_loss" if self._stage.loss_by_objective else "loss": statistics.fmean(losses)
            for name, losses in self._losses.items()
        }
        values |= {
            "learning_rate": learning_rate,
            "examples_per_second": self._examples / self._seconds,
        }
        self._summaries.scalars(self._stage.name, values, step)
        self._losses.clear()
        self._examples, self._seconds = 0, 0.0


def spelled(tokens: Tokens, vocabulary: Vocabulary, mask: np.ndarray | None = None) -> str:
    """A sequence's words. With a mask it is Markdown, and the pooled words are bold."""
    words = vocabulary.words(tokens.input_ids[1:-1], None if mask is None else mask[1:-1])
    if mask is None:
        return " ".join(word for word, _ in words)
    return " ".join(f"**{_escaped(word)}**" if pooled else _escaped(word) for word, pooled in words)


def _escaped(text: str) -> str:
    """Keeps a user's text from being read as Markdown or HTML."""
    return re.sub(r"[^\w .,]|_", lambda match: f"&#{ord(match[0])};", text)


def _axes() -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5, 4.5), dpi=100, layout="constrained")  # Not pyplot: no global state.
    return figure, figure.subplots()


def _pixels(figure: Figure) -> np.ndarray:
    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The default font lacks some labels' glyphs.
        canvas.draw()  # type: ignore[no-untyped-call]
    return np.asarray(canvas.buffer_rgba())  # type: ignore[no-untyped-call]


def confusion_matrix(question: Question, gold: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    labels = [label[:18] for label in question.labels]
    cells, ends = min(len(labels), _MOST_CELLS), (-0.5, len(labels) - 0.5)
    counts = np.histogram2d(gold, predicted, cells, [ends, ends])[0].astype(int)
    figure, axes = _axes()
    axes.imshow(counts, cmap="Blues", vmin=0)
    axes.set(xlabel="predicted", ylabel="gold")
    if len(labels) <= _MOST_NAMED_LABELS:
        axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right", parse_math=False)
        axes.set_yticks(range(len(labels)), labels, parse_math=False)
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if count > counts.max() / 2 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour)
    return _pixels(figure)


def predicted_against_gold(
    question: Question, gold: np.ndarray, predicted: np.ndarray
) -> np.ndarray:
    figure, axes = _axes()
    axes.scatter(gold, predicted, s=8, alpha=0.4, linewidths=0)
    ends = [gold.min(), gold.max()]
    axes.plot(ends, ends, color="grey", linewidth=1)
    axes.set(xlabel="gold", ylabel="predicted")
    return _pixels(figure)


def part_weights(weights: Mapping[str, float]) -> np.ndarray:
    figure, axes = _axes()
    axes.barh(list(weights), list(weights.values()))
    axes.axvline(1 / len(weights), color="grey", linewidth=1)
    axes.set(xlabel="learned weight (the line is where each starts)")
    return _pixels(figure)
