"""The kinds of answer by their stored names, and the problems that users ask for."""

from spebert_tf.targets.base import Target
from spebert_tf.targets.label import Label
from spebert_tf.targets.label_set import LabelSet
from spebert_tf.targets.match import Match
from spebert_tf.targets.number import Number

KINDS: dict[str, type[Target]] = {kind.name: kind for kind in (Label, LabelSet, Number, Match)}
# The values of --problem_type.
PROBLEMS: dict[str, type[Target]] = {
    "single_label": Label,
    "multi_label": LabelSet,
    "regression": Number,
    "similarity": Number,
    "retrieval": Match,
}
