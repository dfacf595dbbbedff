"""What a caller asks to know about each prediction, besides the prediction."""

from typing import NamedTuple

from spebert_tf.core.errors import SpebertError
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.targets.cells import spelled_as
from spebert_tf.trust import acceptance, familiarity, recall


class Policy(NamedTuple):
    """The arguments of `Predictor.predict` that have these names."""

    min_precision: float | None = None
    none_label: str | None = None
    min_recall: float | None = None
    positive_label: str | None = None
    wants_familiarity: bool = False  # Even if nothing else needs it.

    @property
    def needs_familiarity(self) -> bool:
        return self.wants_familiarity or (self.min_precision, self.none_label) != (None, None)

    def checked(self, head: HeadSpec) -> "Policy":
        """Refuses what this head cannot do. A `none_label` that it has gets its spelling."""
        if self.min_precision is not None:
            acceptance.rule_of(head, self.min_precision)
        if self.min_recall is not None:
            recall.Queue(head, self.min_recall, self.positive_label)
        elif self.positive_label is not None:
            raise SpebertError("--positive_label names the label for --min_recall. Give that too.")
        if self.none_label is None:
            return self
        familiarity.check_none_label(head, self.none_label)
        return self._replace(none_label=spelled_as(head.labels, self.none_label))
