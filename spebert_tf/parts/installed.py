"""Finds the parser models that are on this machine."""

import importlib.metadata
import importlib.util
import os
import re
from pathlib import Path
from typing import NamedTuple

import platformdirs

from spebert_tf.core import cache, files
from spebert_tf.core.errors import SpebertError
from spebert_tf.parts.tree import ParserInfo


class Installed(NamedTuple):
    info: ParserInfo
    folder: Path


def spacy_model(language: str) -> str:
    return f"{language}_core_{'web' if language in ('en', 'zh') else 'news'}_sm"


def cache_folder(parser: str, language: str) -> Path:
    if not re.fullmatch(r"[a-z]{2,3}(-[a-z]+)?", language):
        raise SpebertError(f"--language={language} is not a language code such as en, zh or de.")
    return cache.home() / "parsers" / f"{parser}-{language}"


def find_installed(parser: str, language: str) -> Installed | None:
    return _find_stanza(language) if parser == "stanza" else _find_spacy(language)


def _find_stanza(language: str) -> Installed | None:
    code = {"zh": "zh-hans"}.get(language, language)
    own = os.environ.get("STANZA_RESOURCES_DIR")
    # Stanza's own default is a folder for each release, and was ~/stanza_resources before that.
    defaults = sorted(platformdirs.user_cache_path("stanza").glob("*/resources"), reverse=True)
    folders = [cache_folder("stanza", language), *defaults, Path.home() / "stanza_resources"]
    for folder in [Path(own), *folders] if own else folders:
        parsers = sorted(path.stem for path in (folder / code).glob("depparse/*.pt"))
        if parsers and (folder / "resources.json").is_file():
            sizes = sorted(
                (p.parent.name, p.name, p.stat().st_size) for p in (folder / code).glob("*/*.pt")
            )
            version = f"{importlib.metadata.version('stanza')}+{files.fingerprint(sizes)[:8]}"
            return Installed(ParserInfo("stanza", code, "+".join(parsers), version), folder)
    return None


def _find_spacy(language: str) -> Installed | None:
    folder, model = cache_folder("spacy", language), spacy_model(language)
    if not (folder / "config.cfg").is_file():
        package = importlib.util.find_spec(model)
        if not (
            package
            and package.origin
            and (found := spacy_folder_in(Path(package.origin).parent, model))
        ):
            return None
        folder = found
    version = files.read_json(folder / "meta.json")["version"]
    return Installed(ParserInfo("spacy", language, model, version), folder)


def spacy_folder_in(package: Path, model: str) -> Path | None:
    """The loadable folder inside an installed or unpacked model package."""
    return next((path.parent for path in package.rglob(f"{model}-*/config.cfg")), None)
