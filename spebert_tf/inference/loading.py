"""Opens a run, a model folder, an ONNX export or a sentence encoder."""

import functools
import importlib.util
import os
from pathlib import Path
from typing import TYPE_CHECKING

from spebert_tf.core.errors import SpebertError, suggestion
from spebert_tf.hub import encoders, presets
from spebert_tf.hub.stored import MODEL_FILE
from spebert_tf.inference.forks import refuse_forked_tensorflow
from spebert_tf.inference.predictor import Predictor
from spebert_tf.model_folder.folder import read_folder
from spebert_tf.parts.extractor import reopen_extractor
from spebert_tf.text.features import Featurizer

if TYPE_CHECKING:
    from spebert_tf.modeling.model import SentenceModel

PARSERS = ("auto", "stanza", "spacy", "builtin")
_USUAL_FOLDERS = ("runs", "exports")  # They are never taken for an owner on the hub.


def load(
    folder: str | os.PathLike[str],
    *,
    parser: str = "auto",
    parses: str | os.PathLike[str] | None = None,
    batch_size: int | None = None,
) -> Predictor:
    """Loads a model for `predict`, `encode` and `similarity`.

    Args:
        folder: a run's folder or its `model/`; an ONNX export, which needs no TensorFlow; or the
            folder, hub name or preset of an encoder, which embeds as sentence-transformers would.
        parser: "auto" is the parser that the model was trained with; "builtin" is the model's own
            tagger, which needs no parser; "stanza" and "spacy" choose that parser. An export
            always uses its tagger.
        parses: a CoNLL-U file with the tree of every text, in place of a parser.
        batch_size: the most sequences in a batch. By default only their tokens are limited.

    Raises:
        SpebertError: if the model or its parser is missing or damaged.
    """
    if parser not in PARSERS:
        raise SpebertError(f"--parser={parser} is not one of {', '.join(PARSERS)}.")
    name, parses = located(os.fspath(folder)), os.path.abspath(parses) if parses else None
    if is_onnx_export(name):
        predictor = _load_export(Path(name), parser, parses, batch_size)
    else:
        predictor = predictor_for(open_model(name), parser, parses, batch_size)
    predictor.reload = functools.partial(_reload, name, parser, parses, batch_size)
    return predictor


@functools.lru_cache(maxsize=4)
def _reload(
    name: str, parser: str, parses: str | None, batch_size: int | None, fingerprint: str
) -> Predictor:
    """Unpickles a Predictor. A worker that gets it with every task loads it once."""
    predictor = load(name, parser=parser, parses=parses, batch_size=batch_size)
    if predictor.fingerprint != fingerprint:
        raise SpebertError(f"{name} has changed since this Predictor was pickled. Load it again.")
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
    folder: Path, parser: str, parses: str | None, batch_size: int | None
) -> Predictor:
    from spebert_tf.inference.backends.onnx import OnnxBackend

    spec, vocabulary = read_folder(folder)
    if spec.needs_parts and (parses or parser not in ("auto", "builtin")):
        raise SpebertError(
            f"{folder} is an export, which finds sentence parts with its built-in tagger. Leave "
            "out --parser and --parses, or give its run."
        )
    featurizer = Featurizer(vocabulary, spec.max_seq_length, spec.pair_encoding, None)
    return Predictor(spec, vocabulary, featurizer, OnnxBackend(folder, spec, batch_size))


def predictor_for(
    model: "SentenceModel", parser: str, parses: str | None = None, batch_size: int | None = None
) -> Predictor:
    from spebert_tf.inference.backends.tensorflow import TensorFlowBackend

    spec = model.spec
    extractor = None
    if spec.needs_parts and parser != "builtin":
        assert spec.parser and spec.rules
        extractor = reopen_extractor(spec.parser, spec.rules, parser, parses)
    elif spec.needs_parts and model.tagger is None:
        raise SpebertError(
            "This model has no built-in tagger, so it cannot run without a parser. Run its "
            "training command again with --tagger_tokens=200000."
        )
    featurizer = Featurizer(model.vocabulary, spec.max_seq_length, spec.pair_encoding, extractor)
    backend = TensorFlowBackend(model, batch_size, tag=extractor is None)
    return Predictor(spec, model.vocabulary, featurizer, backend)


def open_model(name: str) -> "SentenceModel":
    """The Keras model of a run or an encoder."""
    name = located(name)
    if is_onnx_export(name):
        raise SpebertError(f"{name} is an ONNX export. Give the run that it was made from.")
    refuse_forked_tensorflow()
    if not importlib.util.find_spec("tensorflow"):
        raise SpebertError(
            f"{name} is no ONNX export, and this install has no TensorFlow to run it with. Make "
            "one with `spebert export --format=onnx` in the full install."
        )
    folder = encoders.model_folder(Path(name))
    is_ours = folder.is_absolute() and (folder / MODEL_FILE).is_file()
    encoder = None if is_ours else _encoder(name)
    from spebert_tf.inference.backends.tensorflow import share_gpus
    from spebert_tf.modeling import pretrained, storage

    share_gpus()
    return pretrained.pretrained_model(encoder) if encoder else storage.load_model(folder)


def _encoder(name: str) -> encoders.Encoder:
    try:
        return encoders.open_encoder(name)
    except SpebertError as error:
        if os.path.isabs(name) or "/" not in name:
            raise
        raise SpebertError(
            f"There is no folder {name}, so it was taken for a hub name. {error}"
        ) from error
