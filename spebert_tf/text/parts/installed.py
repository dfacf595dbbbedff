"""Finds the parser models that are on this machine."""

import importlib.metadata
import importlib.util
import logging
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from spebert_tf.core import cache, files
from spebert_tf.core.errors import SpebertError
from spebert_tf.text.parts.tree import ParserInfo

_STEPS = ("tokenize", "mwt", "pos", "lemma", "depparse")
_ALIASES = {"zh": "zh-hans", "no": "nb"}
_log = logging.getLogger(__name__)
SERIES_FILE = "stanza_series.txt"


def language_code(resources: Mapping[str, Any], language: str) -> str:
    """The name of the language's folder, such as sme for se."""
    return str(resources.get(language, {}).get("alias") or _ALIASES.get(language, language))


def processors(
    resources: Mapping[str, Any],
    code: str,
    packages: tuple[str, ...],
    is_at_hand: Callable[[str, str], bool] = lambda step, model: True,
) -> dict[str, str] | None:
    """Each step's model, in the first of `packages` that parses and is at hand.

    Some languages have no lemmatizer. The parser needs one, so words stand in for their lemmas.
    """
    listed = resources.get(code, {})
    for package in packages:
        own = listed.get("packages", {}).get(package, {})
        models = {step: own[step] for step in _STEPS if own.get(step) in listed.get(step, ())}
        if "depparse" in models and all(is_at_hand(*model) for model in models.items()):
            return {"lemma": "identity"} | models
    return None


class Installed(NamedTuple):
    info: ParserInfo
    folder: Path


def spacy_model(language: str) -> str:
    code = "nb" if language == "no" else language
    return f"{code}_core_{'web' if language in ('en', 'zh') else 'news'}_sm"


def cache_folder(parser: str, language: str) -> Path:
    if not re.fullmatch(r"[a-z]{2,3}(-[a-z]+)?", language):
        raise SpebertError(f"--language={language} is not a language code such as en, zh or de.")
    return cache.home() / "parsers" / f"{parser}-{language}"


def find_installed(
    parser: str, language: str, trained: ParserInfo | None = None
) -> Installed | None:
    """`trained` is a stored model's parser, which is taken wherever it is."""
    if not importlib.util.find_spec(parser):
        return None
    return _find_stanza(language, trained) if parser == "stanza" else _find_spacy(language)


def series(package: str) -> str:
    """The releases of one series, such as 3.8, share their models."""
    return ".".join(importlib.metadata.version(package).split(".")[:2])


def _find_stanza(language: str, trained: ParserInfo | None) -> Installed | None:
    """Models load only under the release that they were made for, which Stanza does not check."""
    own = [Path(named)] if (named := os.environ.get("STANZA_RESOURCES_DIR")) else []
    fetched = [cache_folder("stanza", language), *sorted(cache.home().glob("parsers/stanza-*"))]
    by_release = sorted(platformdirs.user_cache_path("stanza").glob("*/resources"), reverse=True)
    current = series("stanza")
    trusted = [
        *own,
        *(folder for folder in fetched if _fetched_for(folder) in (None, current)),
        *(folder for folder in by_release if folder.parent.name.startswith(f"{current}.")),
    ]
    doubtful = []
    for folder in [*own, *fetched, *by_release, Path.home() / "stanza_resources"]:
        model = _stanza_in(folder, language)
        if model and (folder in trusted or model.info == trained):
            return model
        if model and folder not in fetched:
            doubtful.append(folder)
    if doubtful:
        _log.warning(
            "Passing over %s, whose models may be for another release than Stanza %s. Set "
            "STANZA_RESOURCES_DIR to use them.", doubtful[0], current,
        )  # fmt: skip
    return None


def _fetched_for(folder: Path) -> str | None:
    return (folder / SERIES_FILE).read_text().strip() if (folder / SERIES_FILE).is_file() else None


def _stanza_in(folder: Path, language: str) -> Installed | None:
    if not (folder / "resources.json").is_file():
        return None
    code = language_code(files.read_json(folder / "resources.json"), language)
    parsers = sorted(path.stem for path in (folder / code).glob("depparse/*.pt"))
    sizes = sorted(
        (p.parent.name, p.name, p.stat().st_size) for p in (folder / code).glob("*/*.pt")
    )
    version = f"{importlib.metadata.version('stanza')}+{files.fingerprint(sizes)[:8]}"
    info = ParserInfo("stanza", code, "+".join(parsers), version)
    return Installed(info, folder) if parsers else None


def _find_spacy(language: str) -> Installed | None:
    folder: Path | None = cache_folder("spacy", language)
    model = spacy_model(language)
    if folder and not (folder / "config.cfg").is_file():
        package = importlib.util.find_spec(model)
        origin = package.origin if package else None
        folder = spacy_folder_in(Path(origin).parent, model) if origin else None
    if folder is None:
        return None
    version = files.read_json(folder / "meta.json")["version"]
    return Installed(ParserInfo("spacy", language, model, version), folder)


def spacy_folder_in(package: Path, model: str) -> Path | None:
    """The loadable folder inside an installed or unpacked model package."""
    return next((path.parent for path in package.rglob(f"{model}-*/config.cfg")), None)
