"""Runs a model over records and scores the result."""

import math

import numpy as np
import scipy.optimize
import tensorflow as tf

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.progress import progress_bar
from spebert_tf.engine.devices import Devices
from spebert_tf.engine.objectives import Objective
from spebert_tf.engine.records.reader import RecordFile
from spebert_tf.engine.tensorboard import Summaries, spelled
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.heads import Head
from spebert_tf.models.keras.model import BatchEmbedder, SentenceModel
from spebert_tf.models.outputs import Outputs
from spebert_tf.runs.outcome import FinalLoss
from spebert_tf.text.parts.names import PARTS

_ROWS_AT_ONCE = 1024
_SAMPLES = 12
_MOST_SAMPLED = 1000  # Rows, for the final loss and for the projector.
_MOST_GLANCES = 3
_SHARE_FOR_GLANCES = 0.05  # Of an epoch's arithmetic.
_UNNOTICED = 1e10  # Multiplications: a CPU's fraction of a second.


class Scorer:
    """Uses the model's current weights. Every worker must make the same calls."""

    def __init__(
        self, model: SentenceModel, devices: Devices, summaries: Summaries, batch_size: int | None
    ) -> None:
        self.model = model
        self.embedder = BatchEmbedder(model, batch_size)
        self.summaries = summaries
        self._devices = devices

    def embed(self, records: RecordFile, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Vectors, [rows * sequences, size], and gates. Each worker encodes some of the rows."""
        workers, index = self._devices.cluster
        size, sequences = self.model.spec.embedding_size, len(records.sequences([0]))
        parts = []
        with progress_bar("Evaluating", len(rows), "rows") as bar:
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                chunk = rows[start : start + _ROWS_AT_ONCE]
                own = self.embedder(records.sequences(chunk[index::workers]))
                both = np.zeros((len(chunk), sequences, size + 1), np.float32)
                both[index::workers] = np.column_stack([own.vectors, own.gates]).reshape(
                    -1, sequences, size + 1
                )
                parts.append(self._devices.sum_over_workers(both).reshape(-1, size + 1))
                bar.update(len(chunk))
        whole = np.concatenate(parts)
        if not np.isfinite(whole[:, :size]).all():
            raise _diverged()
        return whole[:, :size], whole[:, size]

    def evaluate(self, head: str, records: RecordFile, rows: np.ndarray) -> Outputs:
        return evaluate_vectors(self.model.heads[head], records, rows, *self.embed(records, rows))

    def report(
        self,
        head: str,
        records: RecordFile,
        rows: np.ndarray,
        *,
        title: str,
        step: int,
        keep_vectors: bool = False,
    ) -> Outputs:
        """Evaluates, and shows the result and a few samples in TensorBoard under `title`."""
        vectors, gates = self.embed(records, rows)
        evaluation = evaluate_vectors(self.model.heads[head], records, rows, vectors, gates)
        if keep_vectors:
            evaluation = evaluation.replace(vectors=np.reshape(vectors, (len(rows), -1)))
        self.summaries.evaluation(title, evaluation, step)
        sequences, count = records.sequences(rows[:_SAMPLES]), self.model.heads[head].sequences
        masks = self.embedder(sequences).masks
        texts = [
            spelled(s, self.model.vocabulary, m) for s, m in zip(sequences, masks, strict=True)
        ]
        joined = [" / ".join(texts[i : i + count]) for i in range(0, len(texts), count)]
        answers = (
            map(str, evaluation.head.question.spell(values[:_SAMPLES], 2))
            for values in (evaluation.gold, evaluation.predicted)
        )
        self.summaries.samples(title, list(zip(joined, *answers, strict=True)), step)
        if learned := learned_part_weights(self.model):
            self.summaries.part_weights(learned, step)
        return evaluation

    def glance(
        self, head: str, records: RecordFile, rows: np.ndarray, *, title: str, step: int
    ) -> None:
        """Shows only the scores."""
        try:
            evaluation = self.evaluate(head, records, rows)
        except SpebertError:  # It has diverged, which the next step explains better.
            return
        self.summaries.evaluation(title, evaluation, step, picture=False)

    def cheap_glances(self, *, trained: int, scored: int) -> int:
        """How often an epoch of `trained` tokens can afford to score `scored` more.

        It counts and does not time, so that all workers agree.
        """
        shapes = self.model.spec.encoder.weight_shapes().items()
        per_token = sum(math.prod(s) for name, s in shapes if not name.startswith("embeddings."))
        # Training on a token takes three passes.
        spare = max(3 * trained * _SHARE_FOR_GLANCES, _UNNOTICED / per_token)
        return min(int(spare / max(scored, 1)), _MOST_GLANCES)

    def project(self, head: str, records: RecordFile, rows: np.ndarray) -> None:
        """Gives TensorBoard's projector these rows before and after fusion, with their answers."""
        if not self.summaries.is_written:
            return
        rows, question = _spread(rows), self.model.spec.head(head).question
        sequences = records.sequences(rows)
        texts = (spelled(tokens, self.model.vocabulary) for tokens in sequences)
        answers = map(str, question.spell(records.targets[rows], 2))
        self.summaries.projector(
            {f"dev_{k}": v for k, v in self.embedder.before_and_after_fusion(sequences).items()},
            [("sentence", "label"), *zip(texts, answers, strict=True)],
        )

    def final_loss(self, objective: Objective, records: RecordFile) -> FinalLoss:
        """Without dropout, on a sample of the objective's rows that keeps their answers' shares."""
        by_answer = np.argsort(records.targets[objective.rows], kind="stable")
        rows, head = _spread(objective.rows[by_answer]), self.model.heads[objective.name]
        weights = (
            np.ones(len(rows)) if objective.row_weights is None else objective.row_weights[rows]
        )
        weights = (weights / weights.sum()).astype(np.float32)
        logits = head.logits(self.embed(records, rows)[0], Dropout())

        def loss(logits: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(head.example_losses(logits, records.targets[rows]) * weights)

        def of_constant(values: np.ndarray) -> tuple[float, np.ndarray]:
            constant = tf.constant(values, tf.float32)
            with tf.GradientTape() as tape:
                tape.watch(constant)
                own = loss(tf.broadcast_to(constant, logits.shape))
            return float(own), tape.gradient(own, constant).numpy().astype(float)

        start = np.zeros(logits.shape[1])
        best = scipy.optimize.minimize(of_constant, start, jac=True, method="L-BFGS-B")
        return FinalLoss(float(loss(logits)), float(best.fun))


def _spread(rows: np.ndarray) -> np.ndarray:
    """Some of them, at even distances from the first to the last."""
    places = np.linspace(0, len(rows) - 1, min(len(rows), _MOST_SAMPLED))
    return np.asarray(rows[places.round().astype(int)])


def evaluate_vectors(
    head: Head,
    records: RecordFile,
    rows: np.ndarray,
    vectors: np.ndarray,
    gates: np.ndarray | None = None,
) -> Outputs:
    """Scores rows whose embeddings, [rows * sequences, size], are at hand."""
    logits = head.logits(vectors, Dropout())
    if not np.isfinite(logits).all():
        raise _diverged()
    targets = records.targets[rows]
    outputs, losses = head.scored(vectors, logits, np.nan_to_num(targets))
    scored = Outputs.of(head.spec, outputs, ids=records.ids[rows], gold=targets, losses=losses)
    return (
        scored if gates is None else scored.replace(gates=gates.reshape(len(rows), -1).mean(axis=1))
    )


def learned_part_weights(model: SentenceModel) -> dict[str, float] | None:
    if model.part_mask is None or model.spec.parts != "learned":
        return None
    return dict(zip(PARTS, model.part_mask.part_weights().numpy().tolist(), strict=True))


def _diverged() -> SpebertError:
    return SpebertError("The model's outputs are not numbers. Train with a lower --learning_rate.")
