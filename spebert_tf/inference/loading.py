"""Opens a run, a model folder or a sentence-transformers model."""

import os
from pathlib import Path

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.hub import encoders, presets
from spebert_tf.inference.backends.tensorflow import TensorFlowBackend
from spebert_tf.inference.predictor import Predictor
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.model_folder.spec import ModelSpec
from spebert_tf.modeling import storage, weights
from spebert_tf.modeling.model import SentenceModel
from spebert_tf.parts.extractor import reopen_extractor
from spebert_tf.settings.groups import EncoderSettings
from spebert_tf.text.features import Featurizer

PARSERS = ("auto", "stanza", "spacy", "builtin")


def load(
    folder: str | os.PathLike[str],
    *,
    parser: str = "auto",
    parses: str | os.PathLike[str] | None = None,
    batch_size: int | None = None,
) -> Predictor:
    """Loads a model for `predict`, `encode` and `similarity`.

    Args:
        folder: a run's folder or its `model/`; or the folder, hub name or preset name of a BERT
            encoder, which is mean-pooled as sentence-transformers would.
        parser: "auto" is the parser that the model was trained with; "builtin" is the model's own
            tagger, which needs no parser; "stanza" and "spacy" choose that parser.
        parses: a CoNLL-U file with the tree of every text, in place of a parser.
        batch_size: the most sequences in a batch. By default only their tokens are limited.

    Raises:
        SpebertError: if the model or its parser is missing or damaged.
    """
    return predictor_for(
        open_model(os.fspath(folder)), parser, os.fspath(parses) if parses else None, batch_size
    )


def predictor_for(
    model: SentenceModel, parser: str, parses: str | None = None, batch_size: int | None = None
) -> Predictor:
    if parser not in PARSERS:
        raise SpebertError(f"--parser={parser} is not one of {', '.join(PARSERS)}.")
    spec = model.spec
    extractor = None
    if spec.needs_parts and parser != "builtin":
        assert spec.parser and spec.rules
        extractor = reopen_extractor(spec.parser, spec.rules, parser, parses)
    elif spec.needs_parts and model.tagger is None:
        raise SpebertError(
            "This model has no built-in tagger, so it cannot run without a parser. Train it again "
            "with "
            "--overwrite and --tagger_tokens=200000."
        )
    featurizer = Featurizer(model.vocabulary, spec.max_seq_length, spec.pair_encoding, extractor)
    return Predictor(spec, featurizer, TensorFlowBackend(model, batch_size, tag=extractor is None))


def open_model(name: str) -> SentenceModel:
    path = Path(name).expanduser()
    folder = encoders.model_folder(path)
    if (folder / encoders.MODEL_FILE).is_file():
        return storage.load_model(folder)
    could_be_on_hub = name.count("/") == 1 and not path.parent.exists() and not path.exists()
    if not (name in presets.PRESETS or could_be_on_hub or (path / "vocab.txt").is_file()):
        raise SpebertError(
            f"{name} holds no trained model: it has no model/{encoders.MODEL_FILE}. Give the "
            "folder of a finished run; an unfinished one resumes when its command is run again."
        )
    return _sentence_encoder(name)


def _sentence_encoder(name: str) -> SentenceModel:
    encoder = encoders.find_encoder(EncoderSettings(bert_model=name, max_seq_length=5))
    folder = encoder.source.folder
    modules = (
        files.read_json(folder / "modules.json") if (folder / "modules.json").is_file() else []
    )
    kinds = {module["type"].rpartition(".")[2]: module["path"] for module in modules}
    others = set(kinds) - {"Transformer", "Pooling", "Normalize"}
    if "Pooling" in kinds:
        pooling = files.read_json(folder / kinds["Pooling"] / "config.json")
        others |= {key for key, on in pooling.items() if key.startswith("pooling_mode_") and on}
        others |= {str(pooling.get("pooling_mode", "mean"))}
    if others := others - {"pooling_mode_mean_tokens", "mean"}:
        raise SpebertError(
            f"{name} uses {', '.join(sorted(others))}. Only sentence-transformers models with "
            "plain "
            "mean pooling can be loaded."
        )
    length = encoder.config.max_position_embeddings
    for file, key in (
        ("tokenizer_config.json", "model_max_length"),
        ("sentence_bert_config.json", "max_seq_length"),
    ):
        if (folder / file).is_file():
            length = min(length, files.read_json(folder / file).get(key) or length)
    spec = ModelSpec(
        encoder.config,
        encoder.vocabulary.do_lower_case,
        length,
        heads=(HeadSpec("similarity", "cosine", is_pair=True, score_range=(0, 1)),),
        pair_encoding="separate",
        pooling="mean",
        normalize="Normalize" in kinds,
    )
    model = SentenceModel(spec, encoder.vocabulary)
    weights.load_encoder(model.encoder, encoder.weights())
    return model
