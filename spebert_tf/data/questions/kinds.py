"""Every kind of answer, by each of the names that it goes by."""

from spebert_tf.data.questions.aspects import Aspects
from spebert_tf.data.questions.base import Question
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.label_set import LabelSet
from spebert_tf.data.questions.match import Match
from spebert_tf.data.questions.number import Number

_ALL: tuple[type[Question], ...] = (Label, LabelSet, Aspects, Number, Match)
KINDS = {kind.kind: kind for kind in _ALL}
PROBLEMS = {name: kind for kind in _ALL for name in kind.problem_types}
KIND_OF_HEAD = {head: kind for kind in _ALL for head in kind.head_kinds}
