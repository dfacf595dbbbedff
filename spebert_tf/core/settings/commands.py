"""The settings of the commands that train: the papers' three, and `spebert train`."""

from dataclasses import dataclass
from typing import Any, ClassVar

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.groups import (
    FUSIONS,
    DataSettings,
    RunSettings,
    SourceSettings,
    place,
)
from spebert_tf.core.settings.options import option

HEADS = ("similarity", "sentiment", "paraphrase")
PROBLEM_TYPES = (
    "auto", "single_label", "multi_label", "aspects", "regression", "similarity", "retrieval",
)  # fmt: skip
OF_FINE_TUNING = (
    "num_train_epochs", "max_steps", "learning_rate", "train_batch_size", "keep",
    "early_stopping_patience", "num_gpus", "tuned_question",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class TaskSettings(RunSettings, DataSettings):
    """A SpeBERT run on one task."""

    records_dir: str | None = place("Train on records that `spebert records` wrote.")
    max_folds: int | None = option(None, "Stop after this many folds.", low=1)
    do_predict: bool = option(False, "Predict the test set.", affects_result=False)
    predict_batch_size: int | None = option(
        None, "The most examples in a prediction batch.", low=1, affects_result=False
    )


@dataclass(frozen=True, kw_only=True)
class ClassifierSettings(TaskSettings):
    """SpeBERT on labelled texts or pairs. The fields are the flags of `spebert classifier`."""


@dataclass(frozen=True, kw_only=True)
class SimilaritySettings(TaskSettings):
    """SpeBERT on scored pairs. The fields are the flags of `spebert similarity`."""


@dataclass(frozen=True, kw_only=True)
class MultitaskSettings(RunSettings, SourceSettings):
    """Speedy SBERT. The fields are the flags of `spebert multitask`."""

    heads: str = option(",".join(HEADS), "The tasks to train, as a comma list.")
    schedule: str = option(
        "speedy",
        "speedy freezes the encoder after similarity; standard trains everything on every task.",
        choices=("speedy", "standard"),
    )
    pooling: str = option("mean", "What stands for a sentence.", choices=("mean", "cls"))
    similarity_head: str = option("cosine", "How a pair is scored.", choices=("cosine", "linear"))
    paraphrase_head: str = option("linear", "How a pair is judged.", choices=("linear", "cosine"))
    pair_features: str = option(
        "rich",
        "What a linear head sees: concat is the paper's [u; v]; rich adds |u - v| and u * v.",
        choices=("concat", "rich"),
    )
    head_dropout: float = option(0.3, "Dropout before the linear heads.", low=0, high=0.99)
    head_epochs: float = option(15.0, "Passes of each head over the stored embeddings.", low=0)
    head_learning_rate: float = option(3e-3, "The peak rate of the frozen stage.", low=0)
    similarity_train_file: str | None = place("Your own scored pairs.")
    similarity_dev_file: str | None = place("Their dev set. Default: a held-out share.")
    sentiment_train_file: str | None = place("Your own labelled texts.")
    sentiment_dev_file: str | None = place("Their dev set. Default: a held-out share.")
    paraphrase_train_file: str | None = place("Your own pairs with two labels.")
    paraphrase_dev_file: str | None = place("Their dev set. Default: a held-out share.")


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
    machine_column: str | None = place(
        "The column of another model's answers, such as an LLM's. Default: machine_label."
    )
    tuned_question: str | None = option(
        None,
        "Of several questions, the one to fine-tune on. The encoder is then frozen for the others, "
        "as in Speedy SBERT. Default: all of them at once.",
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
    label_column: str | None = place(
        "The answer's column. Several are a question each, unless all hold only zeros and ones."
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


COMMAND_SETTINGS: dict[str, type[RunSettings]] = {
    "train": TrainSettings,
    "classifier": ClassifierSettings,
    "similarity": SimilaritySettings,
    "multitask": MultitaskSettings,
}
