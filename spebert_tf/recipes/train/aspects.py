"""The recipe for topics with their sentiments, from top to bottom. Frozen, it needs no TensorFlow.

1. In each fold, fit the weights of models/stored/aspects.py to the encoder's token states. The
   usual heads, on the whole text's embedding, stand beside them.
2. Fine-tune the encoder through those weights, and fit everything again to its new states.
3. On the held-out rows, calibrate each candidate, and choose the best.
4. After folds, make that one from every row. Save it, and score and report it.
"""

import dataclasses
import logging
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from spebert_tf.core.progress import chunks, progress_bar
from spebert_tf.data.questions.aspects import Aspects
from spebert_tf.inference.embedder import Embedder
from spebert_tf.inference.explaining.evidence import Texts
from spebert_tf.inference.loading import pretrained_model
from spebert_tf.learning.aspects import TextStates, aspect_logits, fit_aspects
from spebert_tf.learning.folds import Fold
from spebert_tf.learning.heads import head_features, logits_of
from spebert_tf.learning.linear import Linear, Scaling
from spebert_tf.models.onnx import runtime
from spebert_tf.models.onnx.model import write_states
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.aspects import SCALES, TOKEN_KINDS, AspectWeights
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.recipes.timing import Budget
from spebert_tf.recipes.train import candidates, reporting
from spebert_tf.recipes.train.candidates import EmbeddedRows, FoldResult
from spebert_tf.recipes.train.plan import TrainPlan, steps_for
from spebert_tf.runs.folder import RunFolder
from spebert_tf.text import clauses
from spebert_tf.text.batches import by_length
from spebert_tf.text.features import Featurizer, Tokens

if TYPE_CHECKING:
    from spebert_tf.recipes.train.aspect_tuner import AspectTuner

_log = logging.getLogger(__name__)

_MOST_TOKENS = 250_000  # That heads are fitted on. Their states stay in memory.
_MOST_NUMBERS = 12_000_000  # Those tokens times the labels.
_TOKENS_IN_A_MINUTE = 30_000  # Of --time_limit.
_FEWEST_ROWS = 100
_ROWS_AT_ONCE = 256
_TOKENS_FOR_A_CORE = 256


class ClauseReader:
    """A text to a sequence for each sentence, whose `part_ids` are its tokens' clauses."""

    def __init__(self, plan: TrainPlan) -> None:
        spec, vocabulary = plan.spec, plan.encoder.vocabulary
        self.first = clauses.first_text_token(vocabulary)
        self.kinds = clauses.token_kinds(
            vocabulary, str(plan.settings.language), spec.encoder.vocab_size
        )
        self._featurizer = Featurizer(vocabulary, spec.max_seq_length, "joint", None)

    def __call__(self, examples: Sequence[Texts]) -> list[list[Tokens]]:
        encoded = self._featurizer.encode([(clauses.with_stops(text),) for (text,) in examples])
        wholes = (each.sequences[0].input_ids for each in encoded)
        return [
            [
                Tokens(ids, [0] * len(ids), clauses.clause_ids(self.kinds[ids]).tolist())
                for ids in clauses.sentences(whole, self.kinds[whole], self.first)
            ]
            for whole in wholes
        ]


class Sentence(NamedTuple):
    tokens: TextStates
    vector: np.ndarray


class TokenEmbedder(Embedder):
    """A text's vector is the mean of its sentences'. It gives those too, with their token states.

    Of the examples `kept`, it computes them only once.
    """

    def __init__(self, model: StoredModel, read: ClauseReader, kept: set[Texts]) -> None:
        super().__init__(self._vectors)
        self._read, self._kept = read, kept
        self._sentences: dict[Texts, list[Sentence]] = {}
        with tempfile.TemporaryDirectory() as scratch:
            write_states(model, graph := Path(scratch, runtime.GRAPH_FILE))
            data = {path.name: path.read_bytes() for path in Path(scratch).glob("*.data")}
            self._session = runtime.open_session(graph.read_bytes(), runtime.thread_count(), data)

    def sentences(self, examples: Sequence[Texts]) -> list[list[Sentence]]:
        unknown = [own for own in dict.fromkeys(examples) if own not in self._sentences]
        new = dict(self._run(unknown))
        return [new.get(example) or self._sentences[example] for example in examples]

    def _vectors(self, examples: list[Texts]) -> np.ndarray:
        for _ in self._run(examples):
            pass
        return np.array([self._known[example] for example in examples])

    def _run(self, examples: Sequence[Texts]) -> Iterator[tuple[Texts, list[Sentence]]]:
        texts = self._read(examples)
        lengths = [sum(len(own.input_ids) for own in text) for text in texts]
        with progress_bar("Embedding", len(examples), "rows") as bar:
            for group in by_length(lengths, _TOKENS_FOR_A_CORE * runtime.thread_count(), None):
                encoded = self._encoded([own for index in group for own in texts[index]])
                for index in group:
                    example, own = examples[index], [next(encoded) for _ in texts[index]]
                    self._known[example] = np.mean([each.vector for each in own], axis=0)[None]
                    if example in self._kept:
                        self._sentences[example] = own
                    yield example, own
                bar.update(len(group))

    def _encoded(self, sequences: Sequence[Tokens]) -> Iterator[Sentence]:
        vectors, flat = self._session.run(["vectors", "states"], runtime.padded(sequences))
        stops = np.cumsum([len(own.input_ids) for own in sequences])
        by_sequence = np.split(flat.astype(np.float16), stops[:-1])
        for own, vector, states in zip(sequences, vectors, by_sequence, strict=True):
            yield Sentence(TextStates(states, np.array(own.part_ids), self._read.first), vector)


def states_of(texts: Sequence[Sequence[Sentence]]) -> list[list[TextStates]]:
    return [[own.tokens for own in text] for text in texts]


class _Encoder(NamedTuple):
    """One set of the encoder's weights, and the rows as it reads them."""

    model: StoredModel
    tokens: TokenEmbedder
    embedded: EmbeddedRows

    @classmethod
    def of(
        cls, plan: TrainPlan, model: StoredModel, read: ClauseReader, sample: np.ndarray
    ) -> "_Encoder":
        tokens = TokenEmbedder(model, read, set(plan.rows.texts("train", sample)))
        return cls(model, tokens, EmbeddedRows(plan.spec, plan.rows, tokens, sample))

    def fit(self, plan: TrainPlan, trained: np.ndarray) -> "_Fitted":
        """A label's name is one more example of it."""
        rows, names = self.embedded.sampled(trained), candidates.name_examples(plan.spec)
        question, targets = _question(plan), plan.learner.targets(plan.rows.gold["train"][rows])
        weights = fit_aspects(
            question,
            states_of(self.tokens.sentences(plan.rows.texts("train", rows) + names)),
            np.vstack([targets, np.eye(len(names), question.units, dtype=np.float32)]),
            np.append(plan.rows.training_weights(rows), np.ones(len(names))),
        )
        return _Fitted(self, weights, self.embedded.fit(plan.learner, trained))


class _Fitted(NamedTuple):
    encoder: _Encoder
    weights: AspectWeights
    heads: list[Linear]

    def run_fold(self, plan: TrainPlan, fold: Fold) -> FoldResult:
        """The logits of `weights` come before those of `heads`."""
        held = chunks(plan.rows.texts(fold.split, fold.held), _ROWS_AT_ONCE, tuple)
        own, changes = zip(*(self._by_sentence(plan, chunk) for chunk in held), strict=True)
        result = self.encoder.embedded.run_fold(plan.learner, self.heads, fold)
        logits = [np.vstack(own)[None], result.logits + np.hstack(changes)]
        return result._replace(logits=np.concatenate(logits))

    def _by_sentence(
        self, plan: TrainPlan, examples: Sequence[Texts]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The logits of `weights`; and how those of `heads` change if they read each sentence."""
        texts = self.encoder.tokens.sentences(examples)
        own, shares = aspect_logits(_question(plan), self.weights, states_of(texts))
        each = np.array([[sentence.vector] for text in texts for sentence in text])
        of_sentences, of_texts = (
            logits_of(self.heads, head_features(plan.spec.heads[0], vectors))
            for vectors in (each, self.encoder.tokens(examples))
        )
        starts = np.cumsum([0, *map(len, texts[:-1])])
        return own, np.add.reduceat(shares * of_sentences, starts, axis=1) - of_texts


def run(
    plan: TrainPlan, folder: RunFolder, tuner: "AspectTuner | None" = None, *, started: float
) -> dict[str, Any]:
    """Returns the metrics. `started` is when the time limit began, by `time.monotonic`."""
    settings, read = plan.settings, ClauseReader(plan)
    pretrained, sample = pretrained_model(plan.encoder, plan.spec), _sample(plan, read)
    frozen = _Encoder.of(plan, pretrained, read, sample)
    everything = Fold("train", plan.trained, "train", plan.trained[:0])
    stages = [*plan.folds, *[everything] * plan.refits]
    budget = Budget(
        settings.time_limit, started, sum(steps_for(settings, len(f.trained)) for f in stages)
    )

    def fit(fold: Fold, blends: Sequence[float]) -> Iterator[tuple[float, _Fitted]]:
        """As in `candidates`, a blend of 0 is the frozen encoder, and of 1 the fine-tuned one."""
        yield 0.0, (first := frozen.fit(plan, fold.trained))
        if tuner and any(blends):
            deadline = budget.deadline(steps_for(settings, len(fold.trained)))
            tuned = tuner.tune(fold, first.weights, deadline)
            for blend in blends:
                encoder = _Encoder.of(plan, _blended(pretrained, tuned, blend), read, sample)
                yield blend, encoder.fit(plan, fold.trained)

    results: dict[float, list[FoldResult]] = {}
    last: dict[float, _Fitted] = {}
    for fold in plan.folds:
        for blend, fitted in fit(fold, (0.5, 1.0) if plan.refits else (1.0,)):
            results.setdefault(blend, []).append(fitted.run_fold(plan, fold))
            if np.array_equal(fold.trained, plan.trained):
                last[blend] = fitted
            elif plan.rows.crossed:  # The encoder has not learnt people's rows, and the heads do.
                last[blend] = fitted.encoder.fit(plan, plan.trained)
    tried = [candidates.calibrated(plan, plan.spec, *own, plan.folds) for own in results.items()]
    chosen, metric = candidates.best(tried, plan.asked_metric, can_average=False), settings.metric
    if tuner:
        _log.info(
            "Chose the %s, of %d candidates. Held-out %s: %.3f, and %.3f without fine-tuning",
            chosen.name, len(tried), metric, *(c.score(str(metric)) for c in (chosen, tried[0])),
        )  # fmt: skip
    final = last.get(chosen.blend) or dict(fit(everything, [chosen.blend]))[chosen.blend]

    calibration = chosen.heads
    assert calibration
    (own_scales, *scales), shift = calibration.scaling
    added = final.weights.named() | {SCALES: own_scales, TOKEN_KINDS: read.kinds}
    weights = {**final.encoder.model.weights, **{k: v.astype(np.float32) for k, v in added.items()}}
    others = calibration._replace(scaling=Scaling(np.array(scales), shift))
    model, held = candidates.finished_model(
        plan,
        dataclasses.replace(pretrained, weights=weights),
        dataclasses.replace(chosen, heads=others),
        [final.heads],
        final.encoder.embedded,
    )

    def evaluate(split: str, rows: np.ndarray) -> Outputs:
        by_head, vectors, _ = final.run_fold(plan, Fold(split, plan.trained, split, rows))
        scored = plan.rows.outputs(held[0].head, split, rows, calibration.outputs(by_head))
        losses = calibration.losses(by_head, plan.learner.targets(scored.gold))
        return scored.replace(losses=losses, vectors=vectors)

    summary = {"global_step": 0, "stages": {}, "replicas": 1, "hardware": "CPU"}
    summary |= tuner.trainer.summary() if tuner else {}
    reporting.save(plan, folder, model, final.encoder.embedded)
    outcome = reporting.Outcome(model, held, chosen, tried, frozen.embedded)
    step = sum(own.step for own in tuner.trainer.progress.values()) if tuner else 0
    scores, _ = reporting.score_and_report(plan, outcome, [evaluate], folder=folder, step=step)
    parameters = sum(weight.size for weight in model.weights.values())
    summary |= {"global_step": step, "parameters": parameters, "part_weights": None}
    folder.update(training=summary | {"model": chosen.name})
    if folder.writable:
        folder.remove_checkpoints()
    return scores


def _question(plan: TrainPlan) -> Aspects:
    assert plan.spec.aspects
    return plan.spec.aspects


def _blended(first: StoredModel, tuned: Mapping[str, np.ndarray], blend: float) -> StoredModel:
    moved = {
        name: (1 - blend) * value + blend * tuned[name]
        for name, value in first.weights.items()
        if name in tuned
    }
    return dataclasses.replace(first, weights={**first.weights, **moved})


def _sample(plan: TrainPlan, read: ClauseReader) -> np.ndarray:
    """As many training rows as memory and the time limit allow."""
    rows = plan.rows
    some = read(rows.texts("train", rows.sample(1000)))
    in_time = _TOKENS_IN_A_MINUTE * (plan.settings.time_limit or math.inf)
    tokens = min(_MOST_TOKENS, _MOST_NUMBERS / _question(plan).units, in_time)
    usual = sum(len(own.input_ids) for text in some for own in text) / len(some)
    count = max(int(tokens / usual), _FEWEST_ROWS)
    if count < len(rows.every):
        _log.info("The heads are fitted on a sample of %s rows", f"{count:,}")
    return rows.sample(count)
