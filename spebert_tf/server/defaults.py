"""What a server assumes where a request is silent."""

from dataclasses import dataclass
from typing import Any

from spebert_tf.inference.policy import Policy
from spebert_tf.inference.reranking import ranking_label
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.settings.options import Options, option

POLICY_FIELDS = {"min_precision", "none_label", "min_recall", "positive_label"}


@dataclass(frozen=True, kw_only=True)
class Defaults(Options):
    head: str | None = option(None, "The task of requests that name none. Default: the first.")
    min_precision: float | None = option(None, "As for predict: adds accepted.", low=0, high=1)
    none_label: str | None = option(None, "As for predict: leads if a text fits no label.")
    min_recall: float | None = option(None, "As for predict: adds flagged.", low=0, high=1)
    positive_label: str | None = option(
        None,
        "The label that --min_recall catches, and by which /rerank ranks. Default: training's.",
    )

    def policy(self, asked: dict[str, Any]) -> Policy:
        """With the fields that a request gave. One that is null turns its default off."""
        policy = Policy(**{name: getattr(self, name) for name in POLICY_FIELDS} | asked)
        is_idle = policy.min_recall is None and "positive_label" not in asked
        return policy._replace(positive_label=None) if is_idle else policy

    def check_for(self, head: HeadSpec) -> None:
        """Refuses at the start what would fail every request."""
        self.policy({}).checked(head)
        if self.positive_label is not None and self.min_recall is None and 2 in head.arities:
            ranking_label(head, self.positive_label)
        elif self.positive_label is not None:
            Policy(min_recall=self.min_recall, positive_label=self.positive_label).checked(head)
