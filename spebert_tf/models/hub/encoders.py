"""Finds the architecture, vocabulary and weights that the encoder settings name."""

import dataclasses
import functools
from pathlib import Path

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.groups import EncoderSettings
from spebert_tf.models.hub import download, families, pickles, sentence_modules, stored
from spebert_tf.models.hub.classifiers import Classifier, read_classifier
from spebert_tf.models.hub.config import EncoderConfig
from spebert_tf.models.hub.presets import PAPER_LEARNING_RATE, PRESETS, default_encoder, find_preset
from spebert_tf.models.hub.stored import MODEL_FILE as MODEL_FILE
from spebert_tf.models.hub.stored import WEIGHTS_FILE as WEIGHTS_FILE
from spebert_tf.text.tokenizer_files import (
    TOKENIZER_FILE,
    VOCAB_FILE,
    optional_json,
    read_vocabulary,
)
from spebert_tf.text.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True)
class EncoderFiles:
    """A folder, or a hub model whose files are fetched into the cache as they are needed."""

    folder: Path
    hub_name: str | None = None

    @classmethod
    def named(cls, name: str) -> "EncoderFiles":
        folder = Path(name).expanduser()
        if name not in PRESETS and folder.is_dir():
            return cls(model_folder(folder))
        repository, at, revision = name.partition("@")
        if preset := find_preset(name):
            repository = preset.hub_name
        hub_name = repository + at + revision
        return cls(download.fetch_description(hub_name), hub_name)

    @property
    def is_model_folder(self) -> bool:
        """Whether a run of ours wrote it."""
        return (self.folder / MODEL_FILE).is_file()

    def first(self, *names: str) -> Path:
        for name in names:
            if (self.folder / name).is_file():
                return self.folder / name
        raise SpebertError(
            f"{self.hub_name or self.folder} is no encoder's folder: it has no "
            f"{' or '.join(names)}. transformers' save_pretrained writes all that is needed."
        )

    def weights(self, module: str = "") -> Path:
        """A safetensors file or a TensorFlow checkpoint's prefix, of the encoder or a module."""
        if self.hub_name:
            return _readable(download.fetch_weights(self.hub_name, module))
        names = (WEIGHTS_FILE, "bert_model.ckpt.index", pickles.PICKLE_FILE)
        return _readable(self.first(*(str(Path(module, name)) for name in names)))


@dataclasses.dataclass(frozen=True)
class Encoder:
    """A pretrained encoder. Its weights are not fetched until `weights` is called."""

    name: str
    config: EncoderConfig
    vocabulary: Vocabulary
    learning_rate: float
    source: EncoderFiles
    checkpoint: Path | None = None
    ignores_head: bool = False  # A classifier is then taken as a plain encoder.
    stops_early: bool = False  # Its weights' file has more layers than `config`.

    def weights(self) -> Path:
        return self.checkpoint or self.source.weights()

    @property
    def commit(self) -> str | None:
        """Of the hub's repository; None for a folder."""
        return download.commit_of(self.source.folder) if self.source.hub_name else None

    @property
    def is_sentence_encoder(self) -> bool:
        """Whether it was trained to give one vector for a whole text, as every run was."""
        return self.source.is_model_folder or sentence_modules.has_pooling(self.source.folder)

    @functools.cached_property
    def classifier(self) -> Classifier | None:
        """Its head, if it is one of transformers' sequence classifiers."""
        if self.ignores_head:
            return None
        return read_classifier(self.source.folder, self.name, self.config)


def model_folder(folder: Path) -> Path:
    """Lets a run's folder stand for the `model/` inside it."""
    return folder / "model" if (folder / "model" / MODEL_FILE).is_file() else folder


def is_encoder_folder(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (TOKENIZER_FILE, VOCAB_FILE))


def open_encoder(name: str) -> Encoder:
    """A preset, a hub name with or without `@revision`, a folder or a run."""
    return find_encoder(EncoderSettings(bert_model=name, max_seq_length=5))


def find_encoder(settings: EncoderSettings, language: str = "en") -> Encoder:
    """Resolves `--bert_model` and BERT's own flags, which override its files one by one."""
    checkpoint = _checkpoint(settings.init_checkpoint) if settings.init_checkpoint else None
    name = settings.bert_model or _folder_of(settings) or default_encoder(language)
    if settings.bert_config_file and not (settings.bert_model or checkpoint):
        raise SpebertError("--bert_config_file needs the weights too: give --init_checkpoint.")
    source = EncoderFiles.named(name)
    preset = find_preset(name)
    config_file = Path(
        settings.bert_config_file or source.first(MODEL_FILE, "config.json", "bert_config.json")
    )
    if config_file.name == MODEL_FILE:
        config = stored.read_description(config_file.parent)["encoder"]
    else:
        config = families.read_config(config_file)
    # An export of ours may end with a layer that only pools, for transformers.
    exported = optional_json(source.folder / sentence_modules.EXPORT_FILE).get("layers")
    layers = None if settings.bert_config_file else preset.layers if preset else exported
    layers = None if layers == config.num_hidden_layers else layers
    if layers:
        config = dataclasses.replace(
            config,
            num_hidden_layers=layers,
            rope_thetas=config.rope_thetas[:layers],
            attention_windows=config.attention_windows[:layers],
        )
    lower = settings.do_lower_case
    if lower is None and preset:
        lower = preset.do_lower_case
    vocabulary = _vocabulary(source, settings.vocab_file, lower)
    if preset and preset.prompt:
        vocabulary = vocabulary.with_prompt(preset.prompt)
    if (count := vocabulary.size) > config.vocab_size:
        raise SpebertError(
            f"The vocabulary has {count:,} tokens, but {config_file} has room for "
            f"{config.vocab_size:,}. Give the --vocab_file that belongs to this encoder."
        )
    if settings.max_seq_length > config.max_length:
        raise SpebertError(
            f"--max_seq_length={settings.max_seq_length} is more than the {config.max_length} "
            f"positions of {name}. Lower it."
        )
    learning_rate = preset.learning_rate if preset else PAPER_LEARNING_RATE
    return Encoder(
        name, config, vocabulary, learning_rate, source, checkpoint, stops_early=bool(layers)
    )


def _vocabulary(source: EncoderFiles, vocab_file: str | None, lower: bool | None) -> Vocabulary:
    if source.is_model_folder:
        own = stored.checked_vocabulary(source.folder, lower)
        if not vocab_file:
            return own
        lower, prompt = own.do_lower_case, own.prompt
    else:
        prompt, _ = sentence_modules.read_prompts(source.folder)
    path = Path(vocab_file or source.first(TOKENIZER_FILE, VOCAB_FILE))
    return read_vocabulary(path, source.folder, lower).with_prompt(prompt)


def _folder_of(settings: EncoderSettings) -> str | None:
    """The folder that holds `--init_checkpoint`."""
    if not settings.init_checkpoint:
        return None
    path = Path(settings.init_checkpoint).expanduser().absolute()
    return str(model_folder(path) if path.is_dir() else path.parent)


def _checkpoint(given: str) -> Path:
    path = Path(given.removesuffix(".index")).expanduser()
    if path.is_dir():
        return EncoderFiles(model_folder(path)).weights()
    if not (path.is_file() or Path(f"{path}.index").is_file()):
        raise SpebertError(f"--init_checkpoint={given}: neither {path} nor {path}.index exists.")
    return _readable(path)


def _readable(path: Path) -> Path:
    if path.suffix == ".bin":
        return pickles.as_safetensors(path)
    return path.with_name(path.name.removesuffix(".index"))
