"""What a server takes on, and what it assumes where a request is silent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from spebert_tf.core.settings.options import Options, option
from spebert_tf.inference.answers import Policy
from spebert_tf.inference.search import ranking_label
from spebert_tf.models.stored.spec import HeadSpec

POLICY_FIELDS = {"min_precision", "none_label", "min_recall", "positive_label"}


@dataclass(frozen=True, kw_only=True)
class Limits(Options):
    max_concurrent_requests: int = option(128, "Further requests get 429.", low=1)
    max_client_batch_size: int = option(256, "A request with more inputs gets 413.", low=1)
    payload_limit: int = option(2_000_000, "A body of more bytes gets 413.", low=1)
    max_batch_tokens: int = option(2048, "About how much waiting work runs together.", low=1)
    max_explained_characters: int = option(
        50_000, "A request to explain more, in all its texts, gets 413.", low=1
    )
    show_training_rows: bool = option(
        False, "Add a run's nearest training rows to explanations. Any client can then read them."
    )
    keep_alive_seconds: int = option(
        620, "How long an idle connection stays open. Keep it above a load balancer's.", low=1
    )
    cors_allow_origin: str | None = option(
        None, "The origins whose pages may call the server, with commas between them, or *."
    )


@dataclass(frozen=True, kw_only=True)
class Defaults(Options):
    head: str | None = option(
        None, "The head of requests that name none. Default: all questions, or the first task."
    )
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

    def check_for(self, heads: Sequence[HeadSpec]) -> list[Policy]:
        """Each head's policy. It refuses at the start what would fail every request."""
        policies, head = self.policy({}).for_each(heads), heads[0]
        if self.positive_label is not None and self.min_recall is None and 2 in head.arities:
            ranking_label(head, self.positive_label)
        elif self.positive_label is not None:
            Policy(min_recall=self.min_recall, positive_label=self.positive_label).for_each(heads)
        return policies
