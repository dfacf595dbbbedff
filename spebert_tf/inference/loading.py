"""Opens a run, a model folder, an ONNX export or a sentence encoder."""

import dataclasses
import functools
import hashlib
import importlib.util
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, suggestion
from spebert_tf.core.processes import can_use_gpu as can_use_gpu
from spebert_tf.core.processes import refuse_forked_tensorflow
from spebert_tf.core.settings.options import name_of
from spebert_tf.inference.explaining.neighbours import TrainingRows
from spebert_tf.inference.predictor import Backend, Predictor
from spebert_tf.models.hub import encoders, presets
from spebert_tf.models.hub.families import FAMILIES
from spebert_tf.models.hub.stored import MODEL_FILE
from spebert_tf.models.stored.folder import read_folder, read_references
from spebert_tf.models.stored.seen import Seen
from spebert_tf.models.stored.spec import ModelSpec, sentence_spec
from spebert_tf.models.stored.trained import head_weights, trained_spec
from spebert_tf.text.features import Featurizer
from spebert_tf.text.parts.extractor import reopen_extractor

if TYPE_CHECKING:
    from spebert_tf.models.stored.model import StoredModel

PARSERS = ("auto", "stanza", "spacy", "builtin")
_USUAL_FOLDERS = ("runs", "exports")  # They are never taken for an owner on the hub.
_CHANGED = "{} has changed since this Predictor was pickled. Load it again."


def load(
    folder: str | os.PathLike[str],
    *,
    parser: str = "auto",
    parses: str | os.PathLike[str] | None = None,
    batch_size: int | None = None,
    raw_text: bool = False,
    fusion: str | type | None = None,
) -> Predictor:
    """Loads a model for `predict`, `encode` and `similarity`.

    Args:
        folder: a run's folder or its `model/`; an ONNX export; or the folder, hub name or preset
            of an encoder, which embeds as sentence-transformers would. A sequence classifier or
            cross-encoder keeps its head.
        parser: "auto" is the parser that the model was trained with; "builtin" is the model's own
            tagger, which needs no parser; "stanza" and "spacy" choose that parser. An export
            always uses its tagger.
        parses: a CoNLL-U file with the tree of every text, in place of a parser.
        batch_size: the most sequences in a batch. By default only their tokens are limited.
        raw_text: read HTML tags and quoted mail as text too.
        fusion: for a model that was trained with a layer of your own, that class or its
            "module:Class". Without it such a model is refused, and no code is imported.

    Raises:
        SpebertError: if the model or its parser is missing or damaged.
    """
    if parser not in PARSERS:
        raise SpebertError(f"--parser={parser} is not one of {', '.join(PARSERS)}.")
    name, parses = located(os.fspath(folder)), os.path.abspath(parses) if parses else None
    origin: dict[str, Any] = {
        "training_rows": TrainingRows.of_run(Path(name)) if os.path.isabs(name) else None,
        "reload": functools.partial(
            _unpickle, name, parser, parses, batch_size, raw=raw_text, fusion=fusion
        ),
        "raw_text": raw_text,
    }
    if is_onnx_export(name):
        return _load_export(Path(name), parser, parses, batch_size, **origin)
    model = open_model(name).with_fusion(None if fusion is None else name_of(fusion))
    return predictor_for(model, parser, parses, batch_size, **origin)


@functools.lru_cache(maxsize=4)
def _unpickle(
    name: str,
    parser: str,
    parses: str | None,
    batch_size: int | None,
    fingerprint: str,
    *,
    raw: bool = False,
    fusion: str | type | None = None,
) -> Predictor:
    """A worker that gets a Predictor with every task loads it once."""
    predictor = load(
        name, parser=parser, parses=parses, batch_size=batch_size, raw_text=raw, fusion=fusion
    )
    if predictor.fingerprint != fingerprint:
        raise SpebertError(_CHANGED.format(name))
    return predictor


def located(name: str) -> str:
    """The absolute path of a folder, or the name of a preset or of a model on the hub."""
    path = Path(name).expanduser()
    is_ours = (encoders.model_folder(path) / MODEL_FILE).is_file()
    if not is_ours and name.partition("@")[0] in presets.PRESETS:
        return name
    if is_ours or encoders.is_encoder_folder(path):
        return str(path.absolute())
    if path.is_file():
        raise SpebertError(f"{name} is a file. Give the folder that holds the model.")
    if any(path.glob("saved_model.pb")) or any(path.glob("*/saved_model.pb")):
        raise SpebertError(
            f"{name} is a SavedModel, which TensorFlow loads. Give its run, or an export made with "
            "--format=onnx."
        )
    if path.is_dir():
        raise SpebertError(
            f"{name} holds no trained model: it has no model/{MODEL_FILE}. Give the folder of a "
            "finished run; an unfinished one resumes when its command is run again."
        )
    owner = name.partition("/")[0]
    if "/" not in name and name.startswith(tuple(f"{family}-" for family in FAMILIES)):
        return name  # The hub's oldest models, such as roberta-base, need no owner.
    if name.count("/") == 1 and owner not in _USUAL_FOLDERS and not path.parent.exists():
        return name
    nearby = [str(Path(name).with_name(other.name)) for other in path.parent.glob("*/")]
    raise SpebertError(f"The folder {name} does not exist.{suggestion(name, nearby)}")


def is_onnx_export(name: str) -> bool:
    """Takes what `located` gives."""
    return (
        os.path.isabs(name) and Path(name, MODEL_FILE).is_file() and any(Path(name).glob("*.onnx"))
    )


def _load_export(
    folder: Path, parser: str, parses: str | None, batch_size: int | None, **origin: Any
) -> Predictor:
    from spebert_tf.inference.backends.onnx import OnnxBackend

    spec, vocabulary = read_folder(folder)
    if spec.needs_parts and (parses or parser not in ("auto", "builtin")):
        raise SpebertError(
            f"{folder} is an export, which finds sentence parts with its built-in tagger. Leave "
            "out --parser and --parses, or give its run."
        )
    featurizer = Featurizer(vocabulary, spec.max_seq_length, spec.pair_encoding, None)
    backend = OnnxBackend.of_export(folder, spec, batch_size)
    return Predictor(
        spec,
        vocabulary,
        featurizer,
        backend,
        read_references(folder, spec),
        seen=Seen.read(folder),
        **origin,
    )


def predictor_for(
    model: "StoredModel",
    parser: str,
    parses: str | None = None,
    batch_size: int | None = None,
    *,
    on_tensorflow: bool | None = None,
    **origin: Any,
) -> Predictor:
    """By default on ONNX Runtime, which starts seconds sooner. TensorFlow runs a model that takes
    its sentence parts from a parser or has a user's layer, and on a GPU any without windows.

    `origin` are the Predictor's own `training_rows`, `raw_text` and `reload`.
    """
    spec = model.spec
    extractor = None
    if spec.needs_parts and parser != "builtin":
        assert spec.parser and spec.rules
        _require_tensorflow("This model takes sentence parts from a parser; try --parser=builtin")
        extractor = reopen_extractor(spec.parser, spec.rules, parser, parses)
    elif spec.needs_parts and not spec.tagger_units:
        raise SpebertError(
            "This model has no built-in tagger, so it cannot run without a parser. Run its "
            "training command again with --tagger_tokens=200000."
        )
    if on_tensorflow is None:
        on_tensorflow = extractor is not None or (can_use_gpu() and not spec.needs_onnx)
    backend: Backend
    if on_tensorflow or spec.own_layer:
        refuse_forked_tensorflow()
        from spebert_tf.inference.backends.tensorflow import TensorFlowBackend

        backend = TensorFlowBackend.of_weights(model, batch_size, tag=extractor is None)
    else:
        from spebert_tf.inference.backends.onnx import OnnxBackend

        backend = OnnxBackend.of_weights(model, batch_size)
    featurizer = Featurizer(model.vocabulary, spec.max_seq_length, spec.pair_encoding, extractor)
    origin["reads_any_text"] = not (parses and extractor)
    return Predictor(
        spec, model.vocabulary, featurizer, backend, model.references, seen=model.seen, **origin
    )


def has_tensorflow() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


def _require_tensorflow(reason: str) -> None:
    if not has_tensorflow():
        raise SpebertError(f"{reason}. Otherwise it needs the full install, with TensorFlow.")


def open_model(name: str) -> "StoredModel":
    """The description and weights of a run or an encoder."""
    name = located(name)
    if is_onnx_export(name):
        raise SpebertError(f"{name} is an ONNX export. Give the run that it was made from.")
    if not all(map(importlib.util.find_spec, ("onnx", "safetensors"))):
        raise SpebertError(
            f"{name} is no ONNX export, and this install runs only those. Make one with `spebert "
            "export --format=onnx`, or install the extra `train`; see docs/guides/install.md."
        )
    from spebert_tf.models.stored.model import StoredModel

    folder = encoders.model_folder(Path(name))
    if folder.is_absolute() and (folder / MODEL_FILE).is_file():
        return StoredModel.read(folder)
    encoder = _encoder(name)
    spec = trained_spec(encoder) or sentence_spec(encoder)
    model = pretrained_model(encoder, spec)
    weights = {**model.weights, **head_weights(encoder, spec, spec.heads[0])}
    return dataclasses.replace(model, weights=weights)


def pretrained_model(encoder: encoders.Encoder, spec: ModelSpec) -> "StoredModel":
    """A model of this description, with only the weights that the encoder supplies."""
    from spebert_tf.models.hub import pretrained
    from spebert_tf.models.stored.model import StoredModel

    if pretrained.is_checkpoint(encoder):
        _require_tensorflow(f"{encoder.name} is a TensorFlow checkpoint; try its safetensors")
        from spebert_tf.models.keras.storage import read_weights

        weights = read_weights(encoder, spec)
    else:
        weights = pretrained.read_pretrained(
            encoder, spec.dense, needs_pooler=spec.pooling == "cls"
        )
    return StoredModel(
        spec, encoder.vocabulary, dict(weights), seen=Seen.read(encoder.source.folder)
    )


def _encoder(name: str) -> encoders.Encoder:
    try:
        return encoders.open_encoder(name)
    except SpebertError as error:
        if os.path.isabs(name) or name.partition("@")[0] in presets.PRESETS:
            raise
        raise SpebertError(
            f"There is no folder {name}, so it was taken for a hub name. {error}"
        ) from error


@functools.lru_cache(maxsize=4)
def _reload(
    name: str, parser: str, parses: str | None, batch_size: int | None, fingerprint: str
) -> Predictor:
    """The pickles of release 0.2 call this by its name, with that release's fingerprint."""
    predictor = load(name, parser=parser, parses=parses, batch_size=batch_size)
    description = _without_later_fields(predictor.spec.identity())
    description["heads"] = list(map(_without_later_fields, description["heads"]))
    weights = predictor.backend.fingerprint if is_onnx_export(name) else _variables_checksum(name)
    if (
        files.fingerprint([[description, predictor.vocabulary.full_checksum], weights])
        != fingerprint
    ):
        raise SpebertError(_CHANGED.format(name))
    return predictor


def _without_later_fields(stored: dict[str, Any]) -> dict[str, Any]:
    later = ("windows", "ngram_buckets", "text_or_pair")
    return {name: value for name, value in stored.items() if name not in later}


def _variables_checksum(name: str) -> str:
    """Of the weights, in Keras's order and layout."""
    _require_tensorflow(f"Release 0.2 pickled this Predictor; try load({name!r})")
    refuse_forked_tensorflow()
    from spebert_tf.inference.backends.tensorflow import share_gpus
    from spebert_tf.models.keras.storage import keras_model

    share_gpus()
    digest = hashlib.sha256()
    for weight in keras_model(open_model(name)).named_weights(tagger=True).values():
        digest.update(weight.variable.numpy().tobytes())
    return digest.hexdigest()
