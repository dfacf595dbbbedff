"""The groups of settings that commands share. A field's name is also its flag's."""

from dataclasses import dataclass
from typing import NamedTuple

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.options import A_CLASS, Options, option

FUSIONS = ("none", "mean", "concat", "wmean", "parts_only", A_CLASS)
MAX_SEED = 2**31 - 1


def place(help: str) -> str | None:
    """A setting that says where data is. Runs are compared by the data, not by its place."""
    return option(None, help, affects_result=False)


@dataclass(frozen=True, kw_only=True)
class EncoderSettings(Options):
    bert_model: str | None = option(
        None,
        "A preset, such as minilm, e5, mpnet, multilingual-minilm, tiny, base or large; a hub NAME "
        "or NAME@REVISION; a folder or a run. Default: base, or chinese for Chinese.",
    )
    vocab_file: str | None = place("A vocabulary to use in place of the encoder's.")
    bert_config_file: str | None = place("An architecture to use in place of the encoder's.")
    init_checkpoint: str | None = option(
        None, "Weights to start from: a bert_model.ckpt prefix, a safetensors file or a folder."
    )
    do_lower_case: bool | None = option(None, "Lower-case the text. Default: as the encoder does.")
    max_seq_length: int = option(128, "The most tokens of an example; the rest is cut.", low=5)


@dataclass(frozen=True, kw_only=True)
class ParserSettings(Options):
    parser: str = option(
        "auto",
        "The dependency parser. auto prefers Stanza and falls back to spaCy.",
        choices=("auto", "stanza", "spacy"),
        affects_result=False,
    )
    language: str | None = option(None, "The texts' language code. Default: the task's, else en.")
    parses: str | None = place("A CoNLL-U file with the tree of every text, in place of a parser.")
    part_rules: str | None = place("A JSON table from dependency relations to sentence parts.")


@dataclass(frozen=True, kw_only=True)
class TableSettings(Options):
    """How to read a user's table. Whatever is left as None is detected."""

    text_column: str | None = place(
        "The text's column, by name or position from 1. A comma list is joined."
    )
    text_pair_column: str | None = place("The second text's column, or none.")
    sheet: str | None = place("The sheet of an xlsx file, by name or position from 1.")
    encoding: str | None = place("The encoding of a text file.")
    delimiter: str | None = place("What separates the cells, such as ';' or tab.")
    quoting: str | None = option(
        None,
        "csv if quotation marks enclose cells, none if they are part of the text.",
        choices=("csv", "none"),
        affects_result=False,
    )
    header_row: int | None = option(
        None, "The line that names the columns, or 0 if none does.", low=0, affects_result=False
    )
    skip_rows: str | None = place(
        "Lines to leave out, such as 2,3 or 2-5. In training, they are the training file's."
    )
    hidden_rows: bool = option(
        False, "Read the rows that a sheet hides or filters out too.", affects_result=False
    )
    raw_text: bool = option(
        False,
        "Read HTML tags and quoted mail as text too. A model that was trained so always does.",
        affects_result=False,
    )
    missing_values: str | None = place(
        "Cells that mean no answer, such as -99,n/a. blank: a row without labels is unlabelled."
    )
    input_format: str | None = option(
        None,
        "The file's format. Default: by its ending.",
        choices=("csv", "tsv", "jsonl", "json", "xlsx", "parquet", "text", "fasttext"),
        affects_result=False,
    )


@dataclass(frozen=True, kw_only=True)
class SourceSettings(TableSettings):
    """What one task and several tasks have in common about their data."""

    data_dir: str | None = place(
        "The task's folder. Default: its folder in $SPEBERT_DATA_DIR, else in the cache."
    )
    label_column: str | None = place("The label's or score's column.")
    score_range: str | None = option(None, "LOW,HIGH of the scores. Default: from the data.")
    dev_share: float = option(0.1, "The share held out when there is no dev file.", low=0, high=0.9)
    max_train_examples: int | None = option(None, "Train on a sample of this size.", low=2)
    data_seed: int = option(0, "Decides samples, hold-outs and folds.", low=0, high=MAX_SEED)


@dataclass(frozen=True, kw_only=True)
class DataSettings(SourceSettings):
    task: str | None = option(
        None,
        "sst2, mr, cr, sst5, quora, demo; stsb, sickr, stsb_zh; "
        "with --data_dir, cola, mnli, mrpc, xnli.",
    )
    train_file: str | None = place("Your own training table.")
    dev_file: str | None = place("Your own dev table. Default: a share of the training rows.")
    test_file: str | None = place("Your own test table, with or without labels.")
    num_folds: int | None = option(
        None, "Cross-validate; 1 does not. Default: 10 for mr and cr.", low=1
    )


@dataclass(frozen=True, kw_only=True)
class LayoutSettings(EncoderSettings, ParserSettings):
    """What turns examples into records."""

    fusion: str | None = option(
        None,
        "How the part embedding joins the sentence's. none needs no parser. MODULE:CLASS is your "
        "own Keras layer on [cls, parts]. "
        "Default: wmean for labels, concat for scores, none for multitask.",
        choices=FUSIONS,
    )
    padding: str = option(
        "none",
        "max_length pads as the paper does: the same mathematics, many times slower.",
        choices=("none", "max_length"),
    )

    @property
    def named_fusion(self) -> str | None:
        """Only the user's own word may import code, and not a value from a run's folder."""
        return self.fusion if "fusion" in self.spelled_out else None


@dataclass(frozen=True, kw_only=True)
class RunSettings(LayoutSettings):
    """What every kind of training run has."""

    parts: str | None = option(
        None,
        "main, other, a comma list of these and of part names, all, random or learned. "
        "Default: other for labels, main for scores.",
    )
    part_projection: bool | None = option(
        None, "A tanh pooler on the part embedding. Default: on whenever [CLS] is pooled."
    )
    tagger_tokens: int = option(
        200_000,
        "The most tokens to fit the parser's stand-in on. 0 fits none, which bars export.",
        low=0,
        affects_result=False,
    )
    head_dropout: float = option(0.1, "Dropout before the head.", low=0, high=0.99)
    output_dir: str | None = place("The run's folder. Default: a name under runs/.")
    overwrite: bool = option(False, "Replace the run in --output_dir.", affects_result=False)
    do_train: bool = option(
        False, "Train. No --do_* flag: train and evaluate.", affects_result=False
    )
    do_eval: bool = option(False, "Score the labelled dev and test sets.", affects_result=False)
    train_batch_size: int = option(32, "Examples in one update, over all devices.", low=1)
    eval_batch_size: int | None = option(
        None, "The most examples in an evaluation batch.", low=1, affects_result=False
    )
    learning_rate: float | None = option(
        None, "The peak learning rate. Default: 2e-5; the small presets carry their own.", low=0
    )
    num_train_epochs: float = option(3.0, "Passes over the training set.", low=0)
    max_steps: int | None = option(None, "Train for this many updates, whatever the epochs.", low=0)
    warmup_proportion: float = option(0.1, "The share of steps that warm up.", low=0, high=1)
    adam_bias_correction: bool | None = option(
        None,
        "Correct Adam's moments while fine-tuning the encoder. The code of BERT and SpeBERT does "
        "not, which makes a short run's steps larger. Default: off for base, large and chinese "
        "in classifier and similarity, else on.",
    )
    class_weight: str = option(
        "none", "balanced gives each class the same total weight.", choices=("none", "balanced")
    )
    seed: int = option(42, "Decides new weights, data order and dropout.", low=0, high=MAX_SEED)
    keep: str | None = option(
        None,
        "Which epoch's weights to keep. Default: last, or best with early stopping.",
        choices=("last", "best"),
    )
    early_stopping_patience: int | None = option(
        None, "Stop after this many epochs without a better dev score.", low=1
    )
    save_checkpoints_steps: int = option(
        1000, "Steps between checkpoints.", low=1, affects_result=False
    )
    save_checkpoints_secs: float = option(
        600.0, "The most seconds between checkpoints.", low=0, affects_result=False
    )
    gradient_accumulation_steps: int = option(
        1, "Compute each batch in this many slices, to save memory.", low=1, affects_result=False
    )
    mixed_precision: str = option(
        "none",
        "The type of the encoder's matrix multiplications.",
        choices=("none", "bfloat16", "float16"),
    )
    distribution_strategy: str = option(
        "mirrored",
        "mirrored uses the local GPUs; multi_worker_mirrored reads TF_CONFIG.",
        choices=("off", "one_device", "mirrored", "multi_worker_mirrored"),
        affects_result=False,
    )
    num_gpus: int | None = option(
        None, "How many local GPUs to use. Default: all.", low=0, affects_result=False
    )

    def check(self) -> None:
        if self.mixed_precision != "none" and self.padding != "none":
            raise SpebertError(
                "--padding=max_length is the float32 reference. Drop it or --mixed_precision."
            )


class OptimizerSettings(NamedTuple):
    weight_decay: float = 0.01
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-6
    max_gradient_norm: float = 1.0
    # False is BERT's own optimiser. Its step number t is larger by about
    # (1 - 0.9^t) / sqrt(1 - 0.999^t): 3.2 at step 100, 1.6 at 500 and 1.03 at 3,000.
    bias_correction: bool = True
