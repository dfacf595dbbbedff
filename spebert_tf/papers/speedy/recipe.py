"""The Speedy SBERT recipe: three tasks on one siamese encoder."""

import functools
import hashlib
import logging
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spebert_tf.core.progress import progress_bar
from spebert_tf.core.settings.commands import MultitaskSettings
from spebert_tf.engine import objectives
from spebert_tf.engine.devices import Devices
from spebert_tf.engine.records.reader import RecordFile, Records
from spebert_tf.engine.scoring import Scorer, evaluate_vectors
from spebert_tf.engine.stages import Stage
from spebert_tf.engine.tensorboard import Summaries, spelled
from spebert_tf.engine.trainer import Trainer
from spebert_tf.models.keras.model import BatchEmbedder, SentenceModel
from spebert_tf.models.outputs import Outputs
from spebert_tf.recipes import common
from spebert_tf.recipes.plan import Plan
from spebert_tf.runs import results
from spebert_tf.runs.folder import RunFolder

_log = logging.getLogger(__name__)
_Tasks = Mapping[str, Records]  # By head.
_PROJECTED_ROWS = 500
_ROWS_AT_ONCE = 1024


def run(
    plan: Plan[MultitaskSettings], folder: RunFolder, devices: Devices, summaries: Summaries
) -> dict[str, Any]:
    """Trains and evaluates as the --do_* flags say, and returns the metrics."""
    settings = plan.settings
    tasks = {head.name: common.records_for(plan, head.name) for head in plan.spec.heads}
    trains = settings.do_train and not folder.config.training
    model = (
        common.pretrained_model(plan, devices) if trains else common.trained_model(folder, settings)
    )
    scorer = Scorer(model, devices, summaries, settings.eval_batch_size)
    known: dict[str, Outputs] = {}
    if trains:
        for records in tasks.values():
            common.describe_records(records, plan.spec)
        _log.info("Model: %s parameters", f"{model.parameter_count():,}")
        trainer = Trainer(settings, folder, devices, summaries)
        speedy = settings.schedule == "speedy"
        if tuned := {name: r for name, r in tasks.items() if name == "similarity" or not speedy}:
            _tune_encoder(tuned, settings, trainer, scorer)
        if frozen := {name: records for name, records in tasks.items() if name not in tuned}:
            known = _train_heads(frozen, settings, trainer, scorer)
        first = next(iter(tasks.values())).splits["train"]
        rows = np.arange(len(first))
        common.save_model(scorer, trainer, folder, plan=plan, records=first, rows=rows)
        steps = sum(progress.step for progress in trainer.progress.values())
        # Without a step it is the pretrained encoder's cosine, a baseline that needs no training.
        losses = {
            name: scorer.final_loss(_objective(name, own, settings, model), own.splits["train"])
            for name, own in (tasks.items() if steps else ())
        }
        final = {"final_loss": {name: loss._asdict() for name, loss in losses.items()}}
        folder.update(training=common.training_summary(model, trainer, steps) | final)
    if not settings.do_eval:
        return folder.metrics()

    step = folder.global_step
    by_head = {name: known.get(name) or _evaluate(scorer, tasks, name, step) for name in tasks}
    scores = results.multitask_scores({name: each.scores for name, each in by_head.items()})
    scores["loss"] = statistics.fmean(each.scores["loss"] for each in by_head.values())
    summaries.scalars("dev", scores, step)
    _project(scorer, tasks, by_head)
    results.write_examples(folder, "dev", list(by_head.values()))
    results.write_metrics(folder, {"dev": scores}, step)
    return {"dev": scores}


def _evaluate(scorer: Scorer, tasks: _Tasks, name: str, step: int) -> Outputs:
    dev = tasks[name].splits["dev"]
    return scorer.report(name, dev, np.arange(len(dev)), title=f"{name}-dev", step=step)


def _objective(
    name: str, records: Records, settings: MultitaskSettings, model: SentenceModel
) -> objectives.Objective:
    train = records.splits["train"]
    plain = objectives.through_encoder(model, model.heads[name], train, np.arange(len(train)))
    return common.class_weighted(plain, train, model, settings.class_weight)


def _tune_encoder(
    tasks: _Tasks, settings: MultitaskSettings, trainer: Trainer, scorer: Scorer
) -> None:
    model, speedy = scorer.model, settings.schedule == "speedy"

    def overall(step: int) -> float:
        by_head = {name: _evaluate(scorer, tasks, name, step).scores for name in tasks}
        return float(
            results.multitask_scores(by_head)["similarity_pearson" if speedy else "overall"]
        )

    def glance(step: int) -> None:
        for name, records in tasks.items():
            dev = records.splits["dev"]
            scorer.glance(name, dev, np.arange(len(dev)), title=f"{name}-dev", step=step)

    def tokens(split: str) -> int:
        return sum(int(records.splits[split].lengths.sum()) for records in tasks.values())

    stage = Stage(
        "similarity" if speedy else "standard",
        [_objective(name, records, settings, model) for name, records in tasks.items()],
        batch_size=settings.train_batch_size,
        epochs=settings.num_train_epochs,
        learning_rate=settings.learning_rate or 0.0,
        seed=settings.seed,
        max_steps=settings.max_steps,
        evaluate=overall,
        metric="pearson" if speedy else "overall",
        loss_by_objective=not speedy,
        glance=glance,
        glances=scorer.cheap_glances(trained=tokens("train"), scored=tokens("dev")),
    )
    trainer.train(stage, trainer.encoder_stepper(model.named_weights()))


def _train_heads(
    tasks: _Tasks, settings: MultitaskSettings, trainer: Trainer, scorer: Scorer
) -> dict[str, Outputs]:
    """Trains each head on embeddings that are computed once, and returns its dev results."""
    model = scorer.model
    files = [records.splits[split] for records in tasks.values() for split in ("train", "dev")]
    stored = StoredEmbeddings(scorer.embedder, files)

    def evaluate(name: str, step: int, picture: bool = False) -> Outputs:
        dev = tasks[name].splits["dev"]
        evaluation = evaluate_vectors(model.heads[name], dev, np.arange(len(dev)), stored.of(dev))
        scorer.summaries.evaluation(f"{name}-dev", evaluation, step, picture=picture)
        return evaluation

    final = {}
    for name, records in tasks.items():
        train = records.splits["train"]
        objective = objectives.on_embeddings(
            model.heads[name], stored.vectors, stored.indexes[train], train.targets
        )
        stage = Stage(
            name,
            [common.class_weighted(objective, train, model, settings.class_weight)],
            batch_size=settings.train_batch_size,
            epochs=settings.head_epochs,
            learning_rate=settings.head_learning_rate,
            seed=settings.seed,
            max_steps=settings.max_steps,
            evaluate=functools.partial(lambda name, step: evaluate(name, step).main_score, name),
            metric="accuracy",
        )
        own = {k: w for k, w in model.named_weights().items() if k.startswith(f"heads.{name}.")}
        progress = trainer.train(stage, trainer.head_stepper(own))
        progress.seconds += stored.seconds[train]  # The stage's speed counts its encoding pass.
        final[name] = evaluate(name, progress.step, picture=True)
    return final


def _project(scorer: Scorer, tasks: _Tasks, by_head: Mapping[str, Outputs]) -> None:
    """Gives TensorBoard's projector the first dev sentences of each task."""
    sequences, rows = [], [("sentence", "task", "target")]
    for name, evaluation in by_head.items():
        dev = tasks[name].splits["dev"]
        spelled_gold = evaluation.head.question.spell(evaluation.gold[:_PROJECTED_ROWS], 2)
        for row, gold in enumerate(spelled_gold):
            for tokens in dev.sequences([row]):
                sequences.append(tokens)
                rows.append((spelled(tokens, scorer.model.vocabulary), name, str(gold)))
    found = scorer.embedder.before_and_after_fusion(sequences)
    embeddings = {f"dev_{name}": vectors for name, vectors in found.items()}
    scorer.summaries.projector(
        embeddings if "fused" in found else {"dev_sentences": found["cls"]}, rows
    )


class StoredEmbeddings:
    """Holds one vector for each distinct sentence of some record files.

    Attributes:
        vectors: [distinct sentences, size], computed without dropout.
        indexes: for each file, [rows, sequences], where each row's vectors are.
        seconds: for each file, how long its new sentences took.
    """

    def __init__(self, embedder: BatchEmbedder, files: Sequence[RecordFile]) -> None:
        known: dict[bytes, int] = {}
        parts = []
        self.indexes: dict[RecordFile, np.ndarray] = {}
        self.seconds: dict[RecordFile, float] = {}
        with progress_bar("Encoding each sentence once", sum(map(len, files)), "rows") as bar:
            for file in files:
                started = time.perf_counter()
                index = []
                for start in range(0, len(file), _ROWS_AT_ONCE):
                    rows = range(start, min(start + _ROWS_AT_ONCE, len(file)))
                    new = []
                    for tokens in file.sequences(rows):
                        key = hashlib.blake2b(repr(tokens).encode(), digest_size=16).digest()
                        if key not in known:
                            known[key] = len(known)
                            new.append(tokens)
                        index.append(known[key])
                    parts.append(embedder(new).vectors)
                    bar.update(len(rows))
                self.indexes[file] = np.reshape(index, (len(file), -1))
                self.seconds[file] = time.perf_counter() - started
        self.vectors = np.concatenate(parts)

    def of(self, file: RecordFile) -> np.ndarray:
        """[rows * sequences, size], as a head takes them."""
        vectors: np.ndarray = self.vectors[self.indexes[file].ravel()]
        return vectors
