"""How a model's promises fare on labelled rows: for metrics.json, and in words."""

from collections.abc import Iterable

from spebert_tf.core.errors import excerpt
from spebert_tf.data.questions.base import Scores
from spebert_tf.models.outputs import Outputs
from spebert_tf.trust import acceptance, drift, risk_control, sequential
from spebert_tf.trust.acceptance import percent

USUAL_PRECISIONS = (0.9, 0.95)
OVERLONG = (
    "were cut unlike the held-out texts, so no promise covers them. `spebert calibrate`, on a "
    "sample of such texts, gives one."
)


def scores(rows: Outputs, precisions: Iterable[float], *, chose_thresholds: bool) -> Scores:
    """`accepted` and `promise`. `chose_thresholds` says that these rows gave the thresholds."""
    if not (calibration := rows.head.calibration):
        return {"accepted": {}}

    def outcome(precision: float) -> Scores:
        return acceptance.kind_of_rule(rows.question)(calibration, precision).outcome(rows)

    highest = acceptance.highest_precision(calibration)
    uncovered = {"drifted": bool(rows.drifted.any()), "overlong": int(rows.overlong.sum())}
    return {
        "accepted": {str(precision): outcome(precision) for precision in sorted(set(precisions))},
        "promise": {
            "highest_precision": highest,
            "at_highest": outcome(highest),
            "standing": calibration.standing,
            "chose_thresholds": chose_thresholds,
            **({"watched": True} if calibration.watched else {}),
            **{name: value for name, value in uncovered.items() if value},
        },
    }


def lines(scores: Scores) -> list[str]:
    """The rows that chose a threshold flatter it, so the precision on them is left unsaid."""
    promise = scores.get("promise", {})
    said = [_line(float(key), own, promise) for key, own in scores.get("accepted", {}).items()]
    if promise.get("drifted"):
        said = [f"Nothing is accepted: these texts are unlike the held-out ones. {drift.REMEDY}"]
    elif highest := promise.get("highest_precision"):
        best = _line(highest, promise["at_highest"], promise)
        said += [
            f"The most that can be promised is {percent(highest)}. {best}",
            promise["standing"],
        ]
    elif promise:
        said.append("No precision can be promised.")
    if overlong := promise.get("overlong"):
        said.append(f"{overlong:,} of the rows {OVERLONG}")
    if flagged := scores.get("flagged"):
        recall = flagged["recall"]
        caught = "no rows" if recall is None else f"{recall:.1%}"
        said.append(
            f"At {percent(flagged['min_recall'])} recall: {flagged['share']:.0%} of rows flagged, "
            f"with {caught} of {excerpt(flagged['label'])}"
        )
    return said


def _line(precision: float, outcome: Scores, promise: Scores) -> str:
    is_fair = not promise.get("chose_thresholds")
    level, right = percent(precision), outcome["precision"]
    if right is None:
        needed = (sequential if promise.get("watched") else risk_control).rows_needed(precision)
        return f"At {level} precision: none accepted (it takes {needed} right in a row)"
    if "reach" in outcome:
        held = f", which held {right:.1%} of rows" if is_fair else ""
        return f"{level} interval: ±{outcome['reach']:.3g}{held}"
    line = f"At {level} precision: {outcome['share']:.0%} of rows accepted"
    if "share_with_a_label" in outcome:
        line += f", and some label of {outcome['share_with_a_label']:.0%}"
    return f"{line}, {right:.1%} right" if is_fair else line
