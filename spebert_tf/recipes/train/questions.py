"""Several questions on one encoder. Each step is that of one question, done for them all.

The rows and folds here are the whole run's. Every head is run on all the held-out rows, answered or
not, because a question that lies under another needs that one's answer.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from spebert_tf.learning import hierarchy
from spebert_tf.learning.folds import Fold
from spebert_tf.learning.heads import head_features, logits_of, weight_names
from spebert_tf.learning.linear import Linear
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.models.stored.spec import ModelSpec
from spebert_tf.recipes.train import candidates
from spebert_tf.recipes.train.candidates import Candidate, EmbeddedRows, FoldResult, held_rows
from spebert_tf.recipes.train.plan import TrainPlan

Evaluate = Callable[[str, np.ndarray], Outputs]  # The saved model, on some rows of a split.


def run_fold(
    plan: TrainPlan, embedded: EmbeddedRows, heads: Sequence[Sequence[Linear]], fold: Fold
) -> list[FoldResult]:
    """`heads` are each question's, from the fold's training rows."""
    if not plan.spec.together:
        return [embedded.run_fold(plan.learner, heads[0], fold)]
    held, results = embedded.vectors(fold.split, fold.held), []
    trained = embedded.vectors("train", embedded.sampled(fold.trained))
    for question, fitted in zip(plan.questions, heads, strict=True):
        own = embedded.of(question)
        logits = logits_of(fitted, head_features(own.head, held))
        if plan.rows.crossed:
            crossed = own.run_fold(question.learner, fitted, question.own_fold(fold))
            logits[:, question.has(fold.split, fold.held)] = crossed.logits
        results.append(FoldResult(logits, held, trained))
    return results


def calibrated(
    plan: TrainPlan,
    spec: ModelSpec,
    blend: float,
    results: Sequence[Sequence[FoldResult]],
    folds: Sequence[Fold],
) -> Candidate:
    """`results` are by fold and question. Several share the encoder, so they are one candidate,
    in which a row's loss is the sum of its answers' losses, each over that of a blind guess.
    """
    by_question = list(zip(*results, strict=True))
    if not spec.together:
        return candidates.calibrated(plan, spec, blend, by_question[0], folds)
    (split, rows), parts, logits = held_rows(folds), [], {}
    for question, head, own in zip(plan.questions, spec.heads, by_question, strict=True):
        answered = [
            (FoldResult(result.logits[:, question.has(split, fold.held)]), question.own_fold(fold))
            for result, fold in zip(own, folds, strict=True)
            if question.has(split, fold.held).any()
        ]
        own_results, own_folds = zip(*answered, strict=True)
        part = candidates.calibrated(question, spec.alone(head), blend, own_results, own_folds)
        assert part.heads
        logits[head.name] = part.heads.scaling.logits(np.hstack([r.logits for r in own]))
        if spec.is_nested(head):  # Its held-out values may be cross-fitted.
            logits[head.name][question.has(split, rows)] = head.question.logits_of(part.held.values)
        parts.append(part)
    losses = np.zeros(len(rows))
    for index, (question, head) in enumerate(zip(plan.questions, spec.heads, strict=True)):
        held, has = parts[index].held, question.has(split, rows)
        losses[has] += held.losses / _blind_loss(question)
        if spec.is_nested(head):  # Scores and promises rest on the answers that will be given.
            values = head.question.activated(
                hierarchy.logits_in(spec, head, logits.__getitem__)[has]
            )
            held = held.replace(head=head, values=values, raw=values)
            parts[index] = dataclasses.replace(parts[index], held=held)
    leads = (part for part, own in zip(parts, plan.questions, strict=True) if own.asked_metric)
    lead = next(leads, parts[0])
    held = lead.held.replace(losses=losses)
    return Candidate(spec, blend, folds, by_question[0], lead.heads, held, parts=parts)


def _blind_loss(plan: TrainPlan) -> float:
    question, targets = plan.learner.question, plan.learner.targets(plan.rows.gold["train"])
    guess = np.broadcast_to(question.prior_logits(targets), targets.shape)
    return max(float(question.losses(guess, targets).mean()), 1e-6)


def evaluator(
    plan: TrainPlan, model: StoredModel, embed: Callable[[str, np.ndarray], np.ndarray]
) -> Evaluate:
    """For one question's `plan`. `embed` gives the model's vectors of the whole run's rows."""
    spec, head, learner = model.spec, model.spec.head(plan.name), plan.learner

    def evaluate(split: str, rows: np.ndarray) -> Outputs:
        vectors = embed(split, plan.places(split)[rows])

        def own_logits(name: str) -> np.ndarray:
            layer = Linear(*(model.weights[key] for key in weight_names(name)))
            return layer.logits(head_features(spec.head(name), vectors))

        logits = hierarchy.logits_in(spec, head, own_logits)
        values = head.question.activated(logits)
        scored = plan.rows.outputs(head, split, rows, values if head.labels else values[:, 0])
        losses = head.question.losses(learner.standardized(logits), learner.targets(scored.gold))
        return scored.replace(losses=losses, vectors=vectors)

    return evaluate
