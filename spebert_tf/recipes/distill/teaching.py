"""Trains a student on its lessons, with the engine that trains every other model.

Shapes: N texts, U units of output, V tokens, E the teacher's size and D the student's.
"""

import dataclasses
import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from spebert_tf.core.progress import chunks
from spebert_tf.core.settings.groups import OptimizerSettings
from spebert_tf.engine.devices import Devices
from spebert_tf.engine.loop import Loop, LoopOptions
from spebert_tf.engine.objectives import Objective
from spebert_tf.engine.stages import Stage
from spebert_tf.engine.step import Stepper
from spebert_tf.engine.tensorboard import Summaries
from spebert_tf.learning.heads import Learner, weight_names
from spebert_tf.models.hub.config import NGRAM_ENCODER, EncoderConfig
from spebert_tf.models.hub.sentence_modules import Dense
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.heads import new_dense
from spebert_tf.models.keras.student import BATCH_SPEC, NgramBatch, Student
from spebert_tf.models.keras.weights import layer_weights
from spebert_tf.models.stored.model import NGRAM_TABLE, StoredModel
from spebert_tf.models.stored.spec import HeadSpec, ModelSpec
from spebert_tf.recipes.distill.lessons import Lessons
from spebert_tf.text.features import Featurizer
from spebert_tf.text.ngrams import ngram_columns
from spebert_tf.text.vocabulary import Vocabulary

_SIZE = 128  # D.
_EMBEDDING = 256
_BUCKETS = 2**16
_FEWEST_PAIRS = 2  # How often a 2-gram must occur to be trained.
_COMMON_SHARE = 0.003  # A token that is this share of all tokens starts at half its length.
_TEMPERATURE = 2.0  # For labels that compete. It brings out the teacher's second choices.
_EMBEDDING_WEIGHT = 1.0  # In the loss.
_BATCH_SIZE = 256
_EPOCHS = 8
_FEWEST_STEPS = 200
_LEARNING_RATE = 0.01
_OPTIONS = LoopOptions(0.05, False, None, checkpoint_steps=2**62, checkpoint_seconds=math.inf)
# By kind of head: targets and logits, [N, U] -> [N].
_LOSSES: dict[str, Callable[[tf.Tensor, tf.Tensor], tf.Tensor]] = {
    "softmax": tf.nn.softmax_cross_entropy_with_logits,
    "sigmoid": lambda y, z: tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(y, z), axis=1),
    "regression": lambda y, z: tf.square(y - z)[:, 0],
}


def student_spec(teacher: ModelSpec, heads: Sequence[HeadSpec]) -> ModelSpec:
    """It reads as many tokens as its teacher, and answers the same questions."""
    encoder = EncoderConfig(
        vocab_size=teacher.encoder.vocab_size,
        hidden_size=min(_SIZE, teacher.embedding_size),
        num_hidden_layers=0,
        num_attention_heads=1,
        intermediate_size=0,
        max_position_embeddings=teacher.max_seq_length,
        type_vocab_size=0,
        model_type=NGRAM_ENCODER,
    )
    own = (
        dataclasses.replace(
            head,
            kind=head.question.head_kinds[0],
            is_pair=False,
            text_or_pair=False,
            dropout=0.0,
            input_norm=None,
            span=None,
            calibration=None,
        )
        for head in (heads if heads[1:] else teacher.alone(heads[0]).heads)
    )
    return ModelSpec(
        encoder,
        teacher.do_lower_case,
        teacher.max_seq_length,
        tuple(own),
        pooling="mean",
        normalize=True,
        dense=(Dense(_EMBEDDING, "gelu"),),
        ngram_buckets=_BUCKETS,
        together=len(heads) > 1,
    )


def _temperature(head: HeadSpec) -> float:
    return _TEMPERATURE if head.question.exclusive else 1.0


def _softened(learner: Learner, targets: np.ndarray) -> np.ndarray:
    if not learner.question.exclusive:
        return learner.standardized(targets)
    softened = targets ** (1 / _TEMPERATURE)
    return np.asarray(softened / softened.sum(axis=1, keepdims=True))


@dataclasses.dataclass(frozen=True)
class Tutor:
    """Teaches any number of students. Their heads are on their learners' scales.

    Attributes:
        token_vectors: the teacher's, [V, E].
    """

    spec: ModelSpec
    vocabulary: Vocabulary
    learners: Sequence[Learner]
    token_vectors: np.ndarray
    devices: Devices
    seed: int

    def teach(self, each: Sequence[Lessons]) -> StoredModel:
        """`each` are the heads' lessons, on the same texts."""
        lessons = each[0]
        spec, columns = self.spec, self._columns(lessons)
        counts = np.bincount(np.concatenate(columns).ravel(), minlength=spec.ngram_columns)
        centred = lessons.vectors - lessons.vectors.mean(axis=0)
        axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, : spec.encoder.hidden_size]
        table = self._first_table(axes, counts)

        # Only the rows that the texts use are trained, which makes a step several times as fast.
        is_pair = np.arange(len(counts)) >= spec.encoder.vocab_size
        used = np.flatnonzero(counts >= np.where(is_pair, _FEWEST_PAIRS, 1))
        row_of = np.zeros(len(counts), np.int32)
        row_of[used] = np.arange(len(used)) + 1
        with self.devices.strategy.scope():
            student = Student(spec, np.pad(table[used], [(1, 0), (0, 0)]), self.seed)
        softened = map(_softened, self.learners, (own.targets for own in each))
        self._train(
            student, [row_of[own] for own in columns], np.hstack([*softened, centred @ axes])
        )

        weights = {name: weight.get() for name, weight in student.named_weights().items()}
        table[used] = weights.pop("table")[1:]
        for head in spec.heads:
            for name in weight_names(head.name):
                weights[name] *= _temperature(head)
        return StoredModel(spec, self.vocabulary, weights | {NGRAM_TABLE: table})

    def _columns(self, lessons: Lessons) -> list[np.ndarray]:
        spec = self.spec
        featurizer = Featurizer(self.vocabulary, spec.max_seq_length, "joint", None)
        sizes = spec.encoder.vocab_size, spec.ngram_buckets
        return [
            ngram_columns(np.array(encoded.sequences[0].input_ids), *sizes)
            for examples in chunks(((text,) for text in lessons.texts), 4096, tuple)
            for encoded in featurizer.encode(examples)
        ]

    def _first_table(self, axes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The teacher's token vectors along `axes`, with common tokens shortened (Arora et al.,
        2017). The 2-grams start at zero.

        So do signs, pieces of characters and the unknown token. Alone they have an embedding as
        long as a word's, but in a text the teacher all but ignores them.
        """
        known = np.array(self.token_vectors.any(axis=1, keepdims=True))
        ids = np.flatnonzero(known)
        spellings = self.vocabulary.tokenizer.decode_batch(ids[:, None].tolist())
        known[ids, 0] = [any(map(str.isalnum, own)) for own in spellings]
        vectors = (self.token_vectors - self.token_vectors.mean(axis=0, where=known)) @ axes * known
        shares = counts[: len(vectors), None] / counts[: len(vectors)].sum()
        vectors *= _COMMON_SHARE / (_COMMON_SHARE + shares) / (vectors.std(where=known) + 1e-12)
        return np.pad(vectors.astype(np.float32), [(0, self.spec.ngram_buckets), (0, 0)])

    def _train(self, student: Student, rows: list[np.ndarray], targets: np.ndarray) -> None:
        """`targets` has each head's outputs to give, and then the teacher's embedding.

        A layer that is not kept must recover that from the student's. So the student's embedding
        goes on telling texts apart in ways that the labels do not need, as `familiarity` does.
        """
        ends = np.cumsum([0, *(question.units for question in self.spec.questions)]).tolist()
        with self.devices.strategy.scope():
            recovery = new_dense(_EMBEDDING, targets.shape[1] - ends[-1], self.seed + 1)

        def read(own: np.ndarray, _: np.ndarray) -> tuple[NgramBatch, np.ndarray]:
            texts = [rows[index] for index in own]
            sequence_ids = np.repeat(np.arange(len(own), dtype=np.int32), list(map(len, texts)))
            return NgramBatch(np.concatenate(texts), sequence_ids), targets[own].astype(np.float32)

        def losses(batch: NgramBatch, wanted: tf.Tensor, dropout: Dropout) -> tf.Tensor:
            embeddings, vectors = student.embed(batch, dropout), wanted[:, ends[-1] :]
            own = sum(
                _temperature(head.spec) ** 2
                * _LOSSES[head.spec.kind](wanted[:, start:end], head.logits(embeddings, dropout))
                for head, start, end in zip(student.heads, ends, ends[1:], strict=False)
            )
            u, v = (tf.math.l2_normalize(x, axis=1) for x in (recovery(embeddings), vectors))
            return own + _EMBEDDING_WEIGHT * (1 - tf.reduce_sum(u * v, axis=1))

        spec = (BATCH_SPEC, tf.TensorSpec([None, targets.shape[1]]))
        stage = Stage(
            "student",
            [Objective(self.spec.heads[0].name, np.arange(len(rows)), read, spec, losses)],
            batch_size=_BATCH_SIZE,
            epochs=_EPOCHS,
            learning_rate=_LEARNING_RATE,
            seed=self.seed,
            max_steps=max(_EPOCHS * math.ceil(len(rows) / _BATCH_SIZE), _FEWEST_STEPS),
        )
        weights = student.named_weights() | layer_weights("recovery", recovery)
        stepper = Stepper(weights, self.devices, OptimizerSettings(weight_decay=0.0))
        with tempfile.TemporaryDirectory() as checkpoints:
            Loop(stage, stepper, _OPTIONS, Path(checkpoints), Summaries(None)).run()
