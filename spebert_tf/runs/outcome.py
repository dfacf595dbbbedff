"""Whether a run of the papers' recipes learnt anything."""

from collections.abc import Mapping
from typing import Any, NamedTuple

# A model that has collapsed to one answer still wobbles around the loss of the best such answer.
_LEAST_GAIN = 0.01
REMEDY = (
    "What usually helps: the whole schedule or more --num_train_epochs, another --seed, "
    "--adam_bias_correction, or a lower --learning_rate with a longer --warmup_proportion."
)


class FinalLoss(NamedTuple):
    """On training rows, since a model that has learnt them may well have a high loss on dev."""

    model: float
    ignoring_text: float  # That of the best answer that is the same for every row.

    @property
    def has_learnt(self) -> bool:
        return self.model < (1 - _LEAST_GAIN) * self.ignoring_text


def failure(command: str, training: Mapping[str, Any] | None) -> str | None:
    """Why a run is no result, from what `config.json` says of its training.

    One failed fold spoils the folds' mean. One failed task of several is a finding, as in Speedy
    SBERT's Table 2.
    """
    losses = {k: FinalLoss(**v) for k, v in (training or {}).get("final_loss", {}).items()}
    failed = [(name, loss) for name, loss in losses.items() if not loss.has_learnt]
    if not failed or (command == "multitask" and len(failed) < len(losses)):
        return None
    name, loss = failed[0]
    where = "" if name == "train" else f" in {name}"
    return (
        f"its final loss{where}, {loss.model:.3f}, is no better than ignoring the text, which "
        f"gives {loss.ignoring_text:.3f}"
    )
