"""The settings of the papers' recipes."""

from dataclasses import dataclass

from spebert_tf.settings.groups import DataSettings, RunSettings, SourceSettings, place
from spebert_tf.settings.options import option

HEADS = ("similarity", "sentiment", "paraphrase")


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
