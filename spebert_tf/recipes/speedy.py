"""The Speedy SBERT recipe: three tasks on one siamese encoder."""

import functools
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from spebert_tf.recipes import results
from spebert_tf.recipes.frozen import StoredEmbeddings
from spebert_tf.recipes.session import Session
from spebert_tf.settings.papers import MultitaskSettings
from spebert_tf.training import evaluation, metrics, objectives
from spebert_tf.training.evaluation import Evaluation
from spebert_tf.training.objectives import Objective
from spebert_tf.training.stages import Stage
from spebert_tf.training.summaries import spelled

_Session = Session[MultitaskSettings]
_PROJECTED_ROWS = 500


def run(session: _Session) -> dict[str, Any]:
    """Trains and evaluates as the --do_* flags say, and returns the metrics."""
    names = list(session.records)
    known: dict[str, Evaluation] = {}
    if session.trains:
        speedy = session.settings.schedule == "speedy"
        tuned = [name for name in names if name == "similarity" or not speedy]
        if tuned:
            _tune_encoder(session, "similarity" if speedy else "standard", tuned)
        if frozen := [name for name in names if name not in tuned]:
            known = _train_heads(session, frozen)
        session.save_model(_objective(session, names[0]))
        session.folder.record_training(
            session.training_summary(sum(p.step for p in session.stages.values()))
        )
    if not session.settings.do_eval:
        return session.folder.metrics()
    step = session.global_step
    found = {name: known.get(name) or _evaluate(session, name, step) for name in names}
    scores = metrics.multitask_scores({name: each.scores for name, each in found.items()})
    scores["loss"] = statistics.fmean(each.scores["loss"] for each in found.values())
    session.summaries.scalars("dev", scores, step)
    _project(session, found)
    results.write_examples(session.folder, "dev", list(found.values()))
    results.write_metrics(session.folder, {"dev": scores}, step)
    return {"dev": scores}


def _objective(session: _Session, name: str) -> Objective:
    train = session.records[name].splits["train"]
    head = session.model.heads[name]
    return session.weighted(
        objectives.through_encoder(session.model, head, train, np.arange(len(train)))
    )


def _evaluate(session: _Session, name: str, step: int) -> Evaluation:
    dev = session.records[name].splits["dev"]
    return session.evaluate(
        session.model.heads[name], dev, np.arange(len(dev)), f"{name}-dev", step
    )


def _tune_encoder(session: _Session, title: str, names: Sequence[str]) -> None:
    def overall(step: int) -> float:
        by_head = {name: _evaluate(session, name, step).scores for name in names}
        scores = metrics.multitask_scores(by_head)
        return float(scores["similarity_pearson" if title == "similarity" else "overall"])

    settings = session.settings
    stage = Stage(
        title,
        [_objective(session, name) for name in names],
        settings.train_batch_size,
        settings.num_train_epochs,
        settings.learning_rate or 0.0,
        settings.seed,
        settings.max_steps,
        overall,
    )
    session.train(stage, session.stepper())


def _train_heads(session: _Session, names: Sequence[str]) -> dict[str, Evaluation]:
    """Trains each head on embeddings that are computed once, and returns its dev results."""
    settings = session.settings
    files = [session.records[name].splits[split] for name in names for split in ("train", "dev")]
    stored = StoredEmbeddings(session.embedder, files)

    def evaluate(name: str, step: int, picture: bool = False) -> Evaluation:
        dev = session.records[name].splits["dev"]
        found = evaluation.evaluate_vectors(
            session.model.heads[name], dev, np.arange(len(dev)), stored.of(dev)
        )
        session.summaries.evaluation(f"{name}-dev", found, step, picture=picture)
        return found

    final = {}
    for name in names:
        train = session.records[name].splits["train"]
        head = session.model.heads[name]
        stage = Stage(
            name,
            [
                session.weighted(
                    objectives.on_embeddings(
                        head, stored.vectors, stored.indexes[train], train.targets
                    )
                )
            ],
            settings.train_batch_size,
            settings.head_epochs,
            settings.head_learning_rate,
            settings.seed,
            settings.max_steps,
            functools.partial(lambda name, step: evaluate(name, step).main_score, name),
        )
        own = {
            k: w.variable
            for k, w in session.model.named_weights().items()
            if k.startswith(f"heads.{name}.")
        }
        progress = session.train(stage, session.stepper(own))
        progress.seconds += stored.seconds[train]  # The stage's speed counts its encoding pass.
        final[name] = evaluate(name, progress.step, picture=True)
    return final


def _project(session: _Session, found: dict[str, Evaluation]) -> None:
    """Gives TensorBoard's projector the first dev sentences of each task."""
    sequences, rows = [], []
    for name, each in found.items():
        dev = session.records[name].splits["dev"]
        for row, gold in enumerate(each.head.target.spell(each.gold[:_PROJECTED_ROWS], 2)):
            for tokens in dev.sequences([row]):
                sequences.append(tokens)
                rows.append(
                    (spelled(tokens, session.model.vocabulary) or "(empty)", name, str(gold))
                )
    session.summaries.projector(session.embedder(sequences).vectors, rows)
