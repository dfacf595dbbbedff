"""A `train` run's plan in words, for the log and the report."""

import logging

from spebert_tf.apps.reports.sections import Listing, Section
from spebert_tf.core.errors import excerpt, some
from spebert_tf.learning.hierarchy import unplaced
from spebert_tf.models.hub.presets import PRESETS, encoders_for
from spebert_tf.recipes.train.plan import HEAD, TrainPlan, learning_rate_of
from spebert_tf.recipes.train.rows import Teaching

_log = logging.getLogger(__name__)


def announce(plan: TrainPlan) -> None:
    choices, settings = plan.choices, plan.settings
    if reason := _why_this_encoder(plan):
        _log.info("%s", reason)
    for head in (head for head in plan.spec.heads if head.parent):
        names = map(excerpt, (head.name, str(head.parent)))
        _log.info("The labels of %s lie under those of %s, so the answers will agree", *names)
        if loose := unplaced(plan.datasets[HEAD].each, head):
            _log.warning(
                "No row says which %s these labels lie under, so they may come with any: %s. "
                "Fill that in for one row of each",
                excerpt(str(head.parent)), some(map(excerpt, loose)),
            )  # fmt: skip
    arithmetic = settings.mixed_precision.replace("none", "float32")
    _log.info(
        "Encoder: %s in %s, up to %d tokens (%.1f%% of rows are cut)",
        settings.bert_model, arithmetic, settings.max_seq_length, 100 * choices.share_cut,
    )  # fmt: skip
    held_out = f"{settings.dev_share:.1%} of the rows" if settings.dev_share else "the dev file"
    if plan.refits:
        is_partial = choices.scored_folds != settings.num_folds
        some_of = f"{choices.scored_folds} of " if is_partial else ""
        held_out = f"{some_of}{settings.num_folds} folds, then fitted on every row"
    if plan.rows.crossed:
        held_out = "people's labels, in folds"
    elif plan.rows.teaching is Teaching.MACHINE:
        held_out += ". These are a machine's labels, so the score is only the agreement with it"
    recipe = "a linear head on the frozen encoder"
    if plan.settings.fine_tune:
        recipe = _schedule(plan)
    elif windows := plan.spec.windows:
        ends = "first and last" if windows.most > 1 else "first"
        ngrams = "all their n-grams, and on " * plan.spec.has_ngram_head
        recipe = (
            f"for long texts, linear heads on {ngrams}the frozen encoder's "
            f"embedding of their {ends} {windows.length} tokens"
        )
    _log.info("Recipe: %s; scored on %s", recipe, held_out)
    seconds = choices.expected_seconds
    expected = f"{seconds / 60:.0f} minutes" if seconds >= 90 else f"{round(seconds + 4, -1):.0f} s"
    _log.info("Expect about %s. Run folder: %s", expected, plan.folder)


def _schedule(plan: TrainPlan) -> str:
    settings, steps = plan.settings, plan.settings.max_steps
    count, unit = (settings.num_train_epochs, "epoch") if steps is None else (steps, "step")
    rates = dict.fromkeys(
        f"{learning_rate_of(spec, settings.learning_rate or 0):g}" for spec in plan.specs
    )
    return (
        f"{count:.10g} {unit if count == 1 else f'{unit}s'} in batches of "
        f"{settings.train_batch_size} at a learning rate of {' (siamese) and '.join(rates)}"
    )


def encoder_section(plan: TrainPlan, *, on_page: bool) -> Section | None:
    """Who trains `on_page` has no command line."""
    if not (standings := plan.choices.standings):
        return None
    why = _why_this_encoder(plan, flags=not on_page)
    if len(standings.scores) == 1:
        return Section("The encoder", why)
    least = PRESETS[_fastest(plan)].cost
    rows = [
        (name, score, standings.losses[name], f"{PRESETS[name].cost / least:.1f}")
        for name, score in standings.scores.items()
    ]
    return Section(
        "The encoder",
        why,
        table=Listing(("encoder", standings.metric, "loss", "cost to serve"), rows),
    )


def _why_this_encoder(plan: TrainPlan, *, flags: bool = True) -> str:
    """Empty unless the rows chose it."""
    if not (standings := plan.choices.standings):
        return ""
    words, name = standings.in_words(), str(plan.settings.bert_model)
    if name != standings.winner:
        words += f" There is time for the larger {name}, which takes its place."
    if standings.suffices and plan.config.settings["fine_tune"] and not plan.settings.fine_tune:
        words += " It makes too few errors for fine-tuning to learn from, so it stays frozen."
        words += " --fine_tune=true fine-tunes it anyway." * flags
    if name == (fastest := _fastest(plan)):
        return f"{words} {name} is the fastest to serve."
    times, other = PRESETS[name].cost / PRESETS[fastest].cost, "--bert_model=" * flags + fastest
    return f"{words} Serving {name} takes {times:.1f} times the arithmetic of {other}."


def _fastest(plan: TrainPlan) -> str:
    return encoders_for(str(plan.settings.language))[0]
