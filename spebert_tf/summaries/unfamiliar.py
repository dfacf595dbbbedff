"""The share of texts that fit no label, from the share that a model rejects.

rejected = caught * share + false_alarms * (1 - share)
"""

from typing import NamedTuple

import numpy as np

from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.trust import changes
from spebert_tf.trust.shares import Estimate, wilson

# Of the texts that fit no label, the share that a model is taken to catch, until it is calibrated.
_USUALLY_CAUGHT = (0.9, 0.7, 1.0)
_FEWEST_MEASURED = 10


class NoLabel(NamedTuple):
    share: Estimate  # Zero unless `is_clear`.
    false_alarms: np.ndarray  # The share of the rejected rows that have a label after all.
    is_clear: bool  # Somewhere, more rows are rejected than false alarms explain.


def fitting_no_label(head: HeadSpec, rejected: np.ndarray, rows: np.ndarray) -> NoLabel:
    """For each of some sets of rows."""
    held_out = head.held_out or {}
    usual, labelled = (
        held_out.get("false_alarms", 0.0),
        (held_out.get("errors") or {}).get("rows", 0),
    )
    signs = changes.differences(rejected, rows, round(usual * labelled), labelled, changes.DOUBT)
    if not (signs > 0).any():
        return NoLabel(Estimate(*np.zeros((3, len(rows)))), np.ones(len(rows)), False)
    caught = Estimate(*map(np.array, _USUALLY_CAUGHT))
    if (without := held_out["rows"] - labelled) >= _FEWEST_MEASURED:
        all_rejected = held_out["familiarity"]["share"] * held_out["rows"]
        caught = wilson(np.clip((all_rejected - usual * labelled) / without, 0, 1), without)
    seen, alarms = wilson(rejected / np.maximum(rows, 1), rows), wilson(np.array(usual), labelled)
    excess = seen.value - usual
    least = excess - np.hypot(seen.value - seen.low, alarms.high - usual)
    most = excess + np.hypot(seen.high - seen.value, usual - alarms.low)
    pairs = ((excess, caught.value), (least, caught.high), (most, caught.low))
    share = Estimate(*(np.clip(part / np.maximum(rate - usual, 0.1), 0, 1) for part, rate in pairs))
    false_alarms = 1 - caught.value * share.value / np.maximum(seen.value, 1e-9)
    return NoLabel(share, np.clip(false_alarms, 1e-3, 1), True)
