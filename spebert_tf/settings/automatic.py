"""The settings of `spebert train`."""

from dataclasses import dataclass
from typing import Any, ClassVar

from spebert_tf.core.errors import SpebertError
from spebert_tf.settings.groups import FUSIONS, DataSettings, RunSettings
from spebert_tf.settings.options import option

PROBLEM_TYPES = ("auto", "single_label", "multi_label", "regression", "similarity", "retrieval")
OF_FINE_TUNING = (
    "num_train_epochs", "max_steps", "learning_rate", "train_batch_size", "keep",
    "early_stopping_patience", "num_gpus",
)  # fmt: skip


def _chosen(help: str, **rules: Any) -> Any:
    """A setting that is None until the recipe has chosen it."""
    return option(None, f"{help} Default: chosen.", **rules)


@dataclass(frozen=True, kw_only=True)
class TrainSettings(RunSettings, DataSettings):
    """A model for your own data. The fields are the flags of `spebert train`."""

    UNUSED: ClassVar[tuple[str, ...]] = ("task", "do_train", "do_eval", "padding")

    problem_type: str = option("auto", "What to predict.", choices=PROBLEM_TYPES)
    fine_tune: bool = option(
        True,
        "false fits a linear head on the frozen encoder, in seconds and without TensorFlow. Long "
        "texts are fine-tuned on only if this, --max_seq_length or a schedule flag is given.",
    )
    label_separator: str | None = option(
        None, "What stands between several labels in a cell.", affects_result=False
    )
    time_limit: float | None = option(
        None, "Minutes to spend, on a larger encoder or more steps if they fit.", low=0.1
    )
    pair_encoding: str = option(
        "auto",
        "joint reads a pair as one text; siamese embeds each side, which search needs. auto tries "
        "both.",
        choices=("auto", "joint", "siamese"),
    )
    metric: str | None = option(
        None, "The score to choose by, such as macro_f1. Default: the held-out loss."
    )
    positive_label: str | None = option(
        None, "The class that matters, such as spam. Its F1 then leads, with a tuned threshold."
    )
    threshold: float | None = option(
        None, "The probability from which --positive_label is given.", low=0, high=1
    )
    fusion: str | None = option(
        "none", "Any but none also pools sentence parts, and needs a parser.", choices=FUSIONS
    )
    bert_model: str | None = _chosen(
        "An encoder's preset, hub name or folder, or a run to continue from."
    )
    language: str | None = option(None, "The texts' language code. Default: detected.")
    dev_file: str | None = option(None, "Your own held-out table.", affects_result=False)
    max_seq_length: int = _chosen("The most tokens of an example; the rest is cut.", low=5)
    train_batch_size: int = _chosen("Examples in one update, over all devices.", low=1)
    num_train_epochs: float = _chosen("Passes over the training set.", low=0)
    learning_rate: float | None = _chosen("The encoder's peak learning rate.", low=0)
    num_folds: int | None = _chosen("Folds of cross-validation; 1 holds out --dev_share.", low=1)
    dev_share: float = _chosen("The share held out in place of folds.", low=0, high=0.9)
    mixed_precision: str = _chosen(
        "The type of the encoder's matrix multiplications.", choices=("none", "bfloat16", "float16")
    )

    @property
    def watches_epochs(self) -> bool:
        """Whether the dev score after each epoch decides anything."""
        return bool(self.keep == "best" or self.early_stopping_patience)

    @property
    def insists_on_fine_tuning(self) -> bool:
        """Whether a flag was given that only fine-tuning can honour."""
        named = "fine_tune" in self.spelled_out or self.fusion != "none" or self.watches_epochs
        shaped = any(getattr(self, name) is not None for name in OF_FINE_TUNING if name != "keep")
        has_workers = self.distribution_strategy == "multi_worker_mirrored"
        return self.fine_tune and (named or shaped or has_workers)

    def check(self) -> None:
        if self.threshold is not None and self.positive_label is None:
            raise SpebertError("--threshold needs --positive_label, the class that it is for.")
        if not self.fine_tune and self.fusion != "none":
            raise SpebertError(
                f"--fusion={self.fusion} has weights that only fine-tuning can learn. Drop it, or "
                "--fine_tune=false."
            )
        for declared in self.options():
            unused = declared.name in ("task", "do_eval", "padding")
            if unused and getattr(self, declared.name) != declared.default:
                raise SpebertError(
                    f"--{declared.name} is for the papers' commands. `spebert train FILE` always "
                    "trains and scores, and `spebert evaluate` scores a trained model."
                )
