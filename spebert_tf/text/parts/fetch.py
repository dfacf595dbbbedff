"""Fetches a parser model into the cache, from the first source that works."""

import contextlib
import importlib.util
import logging
import os
import shutil
import subprocess
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path

from spebert_tf.core import cache, files, processes
from spebert_tf.core.cache import DownloadError, download
from spebert_tf.core.errors import SpebertError
from spebert_tf.text.parts import installed

_log = logging.getLogger(__name__)
SOURCES = {"stanza": "stanza", "spacy": "spacy", "conda-forge": "spacy"}  # Source: its parser.
SPACY_RELEASES = "https://github.com/explosion/spacy-models/releases/download"
STALL_SECONDS = {"stanza": 120.0, "spacy": 30.0, "conda-forge": 300.0}


def chosen_source() -> str | None:
    source = os.environ.get("SPEBERT_PARSER_SOURCE") or None
    if source is not None and source not in SOURCES:
        raise SpebertError(f"SPEBERT_PARSER_SOURCE={source} is not one of {', '.join(SOURCES)}.")
    return source


def fetch_parser(parsers: Sequence[str], language: str) -> installed.Installed:
    """Tries each source that has one of `parsers`, or only `$SPEBERT_PARSER_SOURCE`."""
    only = chosen_source()
    failures = []
    for source, parser in SOURCES.items():
        if parser not in parsers or only not in (None, source):
            continue
        target = installed.cache_folder(parser, language)
        _log.info("Fetching a %s model for %s from %s", parser, language, source)
        try:
            if not importlib.util.find_spec(parser):
                raise DownloadError(f"it needs `pip install {parser}`")
            with cache.building(target):
                if not installed.find_installed(parser, language):
                    with files.atomic(target) as scratch:
                        _fetch(source, language, scratch)
            if model := installed.find_installed(parser, language):
                _log.info("Got %s from %s", model.info, source)
                return model
            raise DownloadError("it has no dependency parser for this language")
        except DownloadError as error:
            failures.append(f"{source}: {error}")
            _log.info("That failed: %s", error)
    tried = "; ".join(failures) or f"SPEBERT_PARSER_SOURCE={only} does not supply one"
    raise SpebertError(
        f"No {' or '.join(parsers)} model for {language} is installed, and none could be fetched "
        f"({tried}). Run `spebert download` on a machine with a network and copy {cache.home()} "
        "here, or give --parses, or use --fusion=none, which needs no parser."
    )


def _fetch(source: str, language: str, target: Path) -> None:
    if source == "stanza":
        command = processes.module_command(
            "spebert_tf.text.parts.worker", "download_stanza", target, language
        )
        _run(command, target, STALL_SECONDS[source])
        (target / installed.SERIES_FILE).write_text(installed.series("stanza"))
        return
    model = installed.spacy_model(language)
    series = installed.series("spacy")
    work = target.with_suffix(".work.partial")
    try:
        (_from_release if source == "spacy" else _from_conda_forge)(model, series, work)
        folder = installed.spacy_folder_in(work, model)
        if folder is None:
            raise DownloadError(f"the package does not hold {model}")
        shutil.copytree(folder, target)
    finally:
        files.remove(work)


def _from_release(model: str, series: str, work: Path) -> None:
    release = f"{model}-{series}.0"
    wheel = work / f"{release}-py3-none-any.whl"
    work.mkdir()
    try:
        download(f"{SPACY_RELEASES}/{release}/{wheel.name}", wheel, STALL_SECONDS["spacy"])
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(work)
    except (DownloadError, zipfile.BadZipFile) as error:
        raise DownloadError(f"{wheel.name}: {error}") from error


def _from_conda_forge(model: str, series: str, work: Path) -> None:
    tool = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if tool is None:
        raise DownloadError("none of micromamba, mamba and conda is on PATH")
    options = ["--yes", "--quiet", "--no-deps", "--override-channels", "--channel", "conda-forge"]
    command = [tool, "create", *options, "--prefix", str(work), f"spacy-model-{model}={series}"]
    try:
        _run(command, work, STALL_SECONDS["conda-forge"])
    except DownloadError as error:
        raise DownloadError(f"it lacks {model}, or cannot be reached: {error}") from error


def _run(command: list[str], folder: Path, stall_seconds: float) -> None:
    """Runs a downloader, and ends it once its folder has stopped growing."""
    # Stanza may fetch through the hub's cache, which has to be in sight too. The hub's Xet
    # transfers show no growth until they end.
    hub_cache = folder / ".hub"
    env = processes.environment(HF_HUB_CACHE=str(hub_cache), HF_HUB_DISABLE_XET="1")
    child = processes.Child(command, env)
    size, changed = 0, time.monotonic()
    try:
        while child.process.poll() is None:
            with contextlib.suppress(subprocess.TimeoutExpired, FileNotFoundError):
                child.process.wait(1)
            with contextlib.suppress(FileNotFoundError):
                if size != (size := sum(path.lstat().st_size for path in folder.rglob("*"))):
                    changed = time.monotonic()
            if time.monotonic() - changed > stall_seconds:
                raise DownloadError(f"no progress for {stall_seconds:g} s")
        if child.process.returncode:
            raise DownloadError(child.failure())
        files.remove(hub_cache)
    finally:
        child.end()
