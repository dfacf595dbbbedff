"""Finds the architecture, vocabulary and weights that the encoder settings name."""

import dataclasses
from pathlib import Path

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.hub import download, presets
from spebert_tf.hub.config import EncoderConfig, Vocabulary
from spebert_tf.settings.groups import EncoderSettings

WEIGHTS_FILE = "model.safetensors"
MODEL_FILE = "model.json"
MODEL_FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class EncoderFiles:
    """A folder, or a hub model whose files are fetched into the cache as they are needed."""

    folder: Path
    hub_name: str | None = None

    @classmethod
    def named(cls, name: str) -> "EncoderFiles":
        folder = Path(name).expanduser()
        if name not in presets.PRESETS and folder.is_dir():
            return cls(model_folder(folder))
        preset = presets.find_preset(name)
        hub_name = preset.hub_name if preset else name
        found = cls(download.hub_folder(hub_name), hub_name)
        if not (found.folder / "vocab.txt").is_file():
            # The vocabulary comes last, so its presence says that the optional files were tried.
            download.fetch(hub_name, "config.json")
            EncoderConfig.from_json(*_read_config(found.first("config.json")))
            for optional in ("tokenizer_config.json", "sentence_bert_config.json"):
                download.fetch(hub_name, optional, required=False)
            if download.fetch(hub_name, "modules.json", required=False):
                download.fetch(hub_name, "1_Pooling/config.json", required=False)
            download.fetch(hub_name, "vocab.txt")
        return found

    def first(self, *names: str) -> Path:
        for name in names:
            if (self.folder / name).is_file():
                return self.folder / name
        raise SpebertError(f"{self.folder} is no BERT folder: it has no {' or '.join(names)}.")

    def weights(self) -> Path:
        """A safetensors file, or the prefix of a TensorFlow checkpoint."""
        if self.hub_name:
            download.fetch(self.hub_name, WEIGHTS_FILE)
        elif not (self.folder / WEIGHTS_FILE).exists() and any(self.folder.glob("*.bin")):
            raise SpebertError(
                f"{self.folder} holds only pickled weights, which can run code when they load. "
                f"Convert them to {WEIGHTS_FILE}, for example with transformers' save_pretrained."
            )
        found = self.first(WEIGHTS_FILE, "bert_model.ckpt.index")
        return found.with_name(found.name.removesuffix(".index"))


@dataclasses.dataclass(frozen=True)
class Encoder:
    """A pretrained encoder. Its weights are not fetched until `weights` is called."""

    name: str
    config: EncoderConfig
    vocabulary: Vocabulary
    learning_rate: float
    source: EncoderFiles
    checkpoint: Path | None = None

    def weights(self) -> Path:
        return self.checkpoint or self.source.weights()


def model_folder(folder: Path) -> Path:
    """Lets a run's folder stand for the `model/` inside it."""
    return folder / "model" if (folder / "model" / MODEL_FILE).is_file() else folder


def find_encoder(settings: EncoderSettings, language: str = "en") -> Encoder:
    """Resolves `--bert_model` and BERT's own flags, which override its files one by one."""
    checkpoint = _checkpoint(settings.init_checkpoint) if settings.init_checkpoint else None
    name = settings.bert_model or (
        str(checkpoint.parent.absolute()) if checkpoint else presets.default_encoder(language)
    )
    if settings.bert_config_file and not (settings.bert_model or checkpoint):
        raise SpebertError("--bert_config_file needs the weights too: give --init_checkpoint.")
    source = EncoderFiles.named(name)
    preset = presets.find_preset(name)
    stored, config_file = _read_config(
        Path(
            settings.bert_config_file or source.first(MODEL_FILE, "config.json", "bert_config.json")
        )
    )
    config = EncoderConfig.from_json(stored, config_file)
    lower = settings.do_lower_case
    if lower is None:
        lower = preset.do_lower_case if preset else _stated_casing(source.folder)
    vocabulary = Vocabulary.read(Path(settings.vocab_file or source.first("vocab.txt")), lower)
    if len(vocabulary.pieces) > config.vocab_size:
        raise SpebertError(
            f"The vocabulary has {len(vocabulary.pieces):,} pieces, but {config_file} has room for "
            f"{config.vocab_size:,}. Give the --vocab_file that belongs to this encoder."
        )
    if settings.max_seq_length > config.max_position_embeddings:
        raise SpebertError(
            f"--max_seq_length={settings.max_seq_length} is more than the "
            f"{config.max_position_embeddings} positions of {name}. Lower it."
        )
    rate = preset.learning_rate if preset else presets.PAPER_LEARNING_RATE
    return Encoder(name, config, vocabulary, rate, source, checkpoint)


def _read_config(path: Path) -> tuple[object, Path]:
    if path.name == MODEL_FILE:
        return files.read_versioned(path, MODEL_FORMAT_VERSION).get("encoder"), path
    return files.read_json(path), path


def _stated_casing(folder: Path) -> bool | None:
    for name in (MODEL_FILE, "tokenizer_config.json"):
        if (folder / name).is_file():
            stated: bool | None = files.read_json(folder / name).get("do_lower_case")
            return stated
    return None


def _checkpoint(given: str) -> Path:
    path = Path(given.removesuffix(".index")).expanduser()
    if path.is_dir():
        return EncoderFiles(model_folder(path)).weights()
    if not (path.is_file() or Path(f"{path}.index").is_file()):
        raise SpebertError(f"--init_checkpoint={given}: neither {path} nor {path}.index exists.")
    return path
