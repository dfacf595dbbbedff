"""The recipe, from top to bottom.

1. Fine-tune on each fold, or once beside a dev set.
2. On the held-out rows, calibrate each candidate, and choose the best.
3. After folds, fine-tune that one on every row, and perhaps average it with the folds' encoders.
4. Fold the calibration into its head, save it, and score and report what was saved.
"""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from spebert_tf.learning.linear import Linear
from spebert_tf.recipes import common
from spebert_tf.recipes.automatic import candidates, planning, reporting
from spebert_tf.recipes.automatic.budget import Budget
from spebert_tf.recipes.automatic.candidates import Candidate
from spebert_tf.recipes.automatic.choices import Choices
from spebert_tf.recipes.automatic.rounds import Round, make_rounds
from spebert_tf.recipes.automatic.tuner import Tuner
from spebert_tf.recipes.planning.plan import Plan
from spebert_tf.runs.folder import RunFolder
from spebert_tf.settings.automatic import TrainSettings
from spebert_tf.training import folds
from spebert_tf.training.devices import Devices
from spebert_tf.training.summaries import Summaries
from spebert_tf.training.trainer import Trainer
from spebert_tf.trust import acceptance

_log = logging.getLogger(__name__)


def run(
    plan: Plan[TrainSettings],
    folder: RunFolder,
    devices: Devices,
    summaries: Summaries,
    *,
    started: float,
) -> dict[str, Any]:
    """Returns the metrics. `started` is when the time limit began, by `time.monotonic`."""
    settings, data = plan.settings, plan.datasets[planning.HEAD]
    trainer = Trainer(settings, folder, devices, summaries)
    tuners = [
        Tuner(
            dataclasses.replace(plan, spec=planning.encoded_as(plan.spec, encoding)),
            trainer,
            summaries,
        )
        for encoding in Choices(**plan.config.recipe or {}).pair_encodings
    ]
    rounds = make_rounds(data, settings)
    every = np.arange(len(data.splits["train"].examples))
    final = rounds[0] if len(rounds) == 1 else Round("train", every, "train", every[:0])
    steps = len(tuners) * sum(tuners[0].steps(len(own.trained)) for own in rounds)
    final_steps = tuners[0].steps(len(every)) if len(rounds) > 1 else 0
    budget = Budget(settings.time_limit, started, steps + final_steps)

    tried: list[Candidate] = []
    for tuner in tuners:
        prefix = f"{tuner.plan.spec.pair_encoding}-" if len(tuners) > 1 else ""
        tried += _try(tuner, rounds, prefix, folder=folder, trainer=trainer, budget=budget)
    asked = plan.config.settings["metric"] or plan.config.settings["positive_label"]
    chosen = candidates.best(tried, settings.metric if asked else None)
    _log.info("Chose the %s, of %d candidates", chosen.name, len(tried))

    tuner = chosen.tuner
    if len(rounds) > 1:
        tuner.tune(final.name, final, budget.deadline(final_steps))
    _finish_model(chosen, final)
    common.save_model(
        tuner.scorer,
        trainer,
        folder,
        settings=settings,
        records=tuner.records["train"],
        rows=final.trained,
    )
    step = sum(progress.step for progress in trainer.progress.values())
    scores = reporting.score_and_report(
        chosen, tried, rounds, folder=folder, devices=devices, step=step
    )
    summary = common.training_summary(tuner.model, trainer, step)
    folder.update(training=summary | {"model": chosen.name})
    if folder.writable:
        folder.remove_checkpoints()
    return scores


def _try(
    tuner: Tuner,
    rounds: Sequence[Round],
    prefix: str,
    *,
    folder: RunFolder,
    trainer: Trainer,
    budget: Budget,
) -> list[Candidate]:
    """Fine-tunes for each round, and returns a candidate for each blend."""
    # On many rows a half-tuned encoder does not repay embedding them all again.
    cheap = len(rounds) > 1 or tuner.link is None or len(tuner.sample) <= 3000
    blends = (0.0, 0.5, 1.0) if cheap else (0.0, 1.0)
    parts = []
    for own in rounds:
        name, deadline = prefix + own.name, budget.deadline(tuner.steps(len(own.trained)))
        stored = folder.checkpoints / name
        if finished := folds.load_fold(stored):
            logits, trainer.progress[name] = finished
            tuner.encoders.add_stored(stored)
        else:
            progress = tuner.tune(name, own, deadline)
            logits = {str(b): candidates.held_out_logits(tuner, own, b) for b in blends}
            if len(rounds) > 1 and tuner.contrastive:
                tuner.encoders.add(tuner.tuned, store_in=stored if folder.writable else None)
            if len(rounds) > 1 and folder.writable:
                folds.save_fold(stored, logits, progress)
        parts.append(logits)
    held = np.concatenate([own.held for own in rounds])
    return [
        candidates.judge(
            tuner, blend, np.hstack([part[str(blend)] for part in parts]), rounds[0].split, held
        )
        for blend in blends
    ]


def _finish_model(chosen: Candidate, final: Round) -> None:
    """Gives the model the chosen blend, one calibrated head, and its held-out figures."""
    tuner = chosen.tuner
    if chosen.averaged:
        tuner.encoders.add(tuner.tuned)
        tuner.tuned = tuner.encoders.weights()
    tuner.blend(chosen.blend)
    if chosen.calibration:
        weights, bias = chosen.calibration.merged(tuner.heads(final.trained))
        tuner.set_head(Linear(tuner.spread * weights, tuner.spread * bias + tuner.mean))
    held_out = acceptance.summarise(chosen.head.target, chosen.gold, chosen.outputs)
    tuner.head.spec = dataclasses.replace(chosen.head, held_out=held_out)
    tuner.model.spec = dataclasses.replace(tuner.model.spec, heads=(tuner.head.spec,))
