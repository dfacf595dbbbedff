"""A model whose errors are known, for simulations. A text is its row's index in the arrays."""

import dataclasses
import types

import numpy as np
import scipy.special

from spebert_tf.apps.summaries.api import summarize_table
from spebert_tf.apps.summaries.settings import SummarySettings
from spebert_tf.data.tables.table import memory_table
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.calibration import Calibration, FamiliarityRule
from spebert_tf.models.stored.seen import Seen
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust import label_shift

LABELS = ("a", "b", "c", "d")
NAMES = np.array([*LABELS, "none"])
FALSE_ALARMS = 0.1


def outputs_for(gold, random, skill):
    """The true probabilities if the labels are equally common. Label 4 is none of them."""
    evidence = skill * (gold[:, None] == np.arange(4)) + random.normal(size=(len(gold), 4))
    return scipy.special.softmax(skill * evidence, axis=1).astype(np.float32)


def trained_head(skill, rows=2000):
    head, gold = HeadSpec("h", "softmax", False, LABELS), np.arange(rows) % 4
    outputs = outputs_for(gold, np.random.default_rng(99), skill)
    errors = label_shift.known_errors(Outputs.of(head, outputs, gold=gold))
    rule = FamiliarityRule(1, 0, threshold=0.5, share=FALSE_ALARMS)
    figures = Calibration("dev", rows, errors=errors, familiarity=rule, false_alarms=FALSE_ALARMS)
    return dataclasses.replace(head, calibration=figures)


class Model:
    def __init__(self, head, outputs, fits_none=None, vectors=None):
        self.spec = types.SimpleNamespace(head=lambda name=None: head)
        self.outputs = outputs
        self.fits_none = np.zeros(len(outputs), bool) if fits_none is None else fits_none
        self.seen, self.truncated = Seen(), np.zeros(len(outputs), bool)
        self.familiarity = 1.0 - self.fits_none
        self.vectors = outputs.reshape(len(outputs), -1) if vectors is None else vectors

    def infer(self, texts, head=None):
        rows = np.array([int(text.split()[0]) if text else 0 for (text,) in texts])
        yield Outputs.of(
            self.spec.head(),
            self.outputs[rows],
            vectors=self.vectors[rows],
            blank=np.array([not text for (text,) in texts]),
            truncated=self.truncated[rows],
            familiarity=self.familiarity[rows],
        )


def summary_of(model, *, groups=None, labelled=None, texts=None, **flags):
    """`labelled` gives an answer for some rows' indices."""
    texts = texts or list(map(str, range(len(model.outputs))))
    cells = [""] * len(texts) if groups is None else list(map(str, groups))
    table = memory_table("file.csv", ["text", "group"], list(zip(texts, cells, strict=True)))
    answers = labelled and [(texts[row], answer) for row, answer in labelled.items()]
    sample = memory_table("sample", ["text", "label"], answers) if answers else None
    settings = SummarySettings(**{"by": None if groups is None else "group"} | flags)
    return summarize_table(model, table, settings, labelled=sample)


def sampled(gold, random, rows=200):
    return {row: str(NAMES[gold[row]]) for row in random.choice(len(gold), rows, replace=False)}


def holds(share, truth):
    return share.low <= truth <= share.high
