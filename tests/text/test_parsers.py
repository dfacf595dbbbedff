import concurrent.futures
import contextlib
import http.server
import json
import shutil
import sqlite3
import subprocess
import sys
import time
import zipfile

import psutil
import pytest

from spebert_tf import SpebertError
from spebert_tf.core import cache
from spebert_tf.core.settings.groups import ParserSettings
from spebert_tf.text.parts import fetch, installed
from spebert_tf.text.parts.cache import ParseCache
from spebert_tf.text.parts.extractor import find_parser, open_extractor
from spebert_tf.text.parts.names import PARTS
from spebert_tf.text.parts.process import ProcessParser
from spebert_tf.text.parts.tree import ParserInfo, Word


@pytest.fixture
def empty_home(tmp_path, monkeypatch):
    """A machine with no parser model, on which every source but a test's own server fails."""
    for name in ("SPEBERT_HOME", "HOME", "XDG_CACHE_HOME", "PATH"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    for name in ("STANZA_RESOURCES_URL", "STANZA_MODEL_URL"):
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    for name in ("SPEBERT_PARSER_SOURCE", "STANZA_RESOURCES_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(fetch, "SPACY_RELEASES", "http://127.0.0.1:9")


@pytest.fixture(scope="module")
def spacy_model(spacy):
    return installed.find_installed("spacy", "en")


def test_stanza_is_fetched_preferred_and_run(stanza_dir, empty_home, serve, tmp_path, monkeypatch):
    site = shutil.copytree(
        stanza_dir / "en", tmp_path / "site" / "en", copy_function=shutil.copyfile
    ).parent
    resources = (stanza_dir / "resources.json").read_text()

    class Site(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=site)

        def translate_path(self, path):
            return super().translate_path("/resources.json" if path.endswith(".json") else path)

    # As for Thai or Maltese, there is no lemmatizer. Only the fast package's models are served.
    listed = json.loads(resources)
    english = listed["en"]
    del english["lemma"]
    english["depparse"]["slow"] = {"md5": "0"}
    fast = english["packages"]["default"] | {"lemma": "identity"}
    english["packages"] = {"default": fast | {"depparse": "slow"}, "default_fast": fast}
    (site / "resources.json").write_text(json.dumps(listed | {"url": "unused"}))
    monkeypatch.setenv("STANZA_RESOURCES_URL", serve(Site))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setenv("STANZA_MODEL_URL", serve(site) + "/{lang}/{filename}")
    extractor = open_extractor(ParserSettings(), "en")
    assert extractor.parser.info.name == "stanza"

    text = "The food was terrible. I don't like it."
    (words,), (tree,) = extractor.extract([text]), extractor.parser.parse([text], [len(text)])
    assert [(text[s:e], PARTS[p]) for s, e, p in words if p] == [
        ("food", "subject"), ("was", "predicate"), ("terrible", "complement"), ("I", "subject"),
        ("do", "predicate"), ("n't", "adverbial"), ("like", "predicate"), ("it", "object"),
    ]  # fmt: skip
    assert all(word.head >= 5 or word.relation == "root" for word in tree[5:])
    long = "the cat saw a dog and " * 500
    assert extractor.extract([long])[0][-1].end == len(long.strip())
    worker = psutil.Process(extractor.parser._workers[0].process.pid)
    assert worker.environ()["CUDA_VISIBLE_DEVICES"] == ""


def test_auto_falls_back_to_spacys_release_and_says_so(
    spacy_model, empty_home, serve, tmp_path, monkeypatch, caplog
):
    caplog.set_level("INFO", "spebert_tf")
    release = tmp_path / "site" / "en_core_web_sm-3.8.0"
    release.mkdir(parents=True)
    with zipfile.ZipFile(release / f"{release.name}-py3-none-any.whl", "w") as wheel:
        for path in spacy_model.folder.rglob("*"):
            wheel.write(
                path, f"en_core_web_sm/{release.name}/{path.relative_to(spacy_model.folder)}"
            )
    monkeypatch.setattr(fetch, "SPACY_RELEASES", serve(release.parent))
    assert find_parser("auto", "en").info == spacy_model.info
    assert "since no Stanza model is installed" in caplog.text
    monkeypatch.setenv("SPEBERT_PARSER_SOURCE", "conda-forge")
    with pytest.raises(SpebertError, match="No stanza model"):
        find_parser("stanza", "en")


def test_every_failed_source_is_named(empty_home, serve, monkeypatch):
    class Stalling(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            time.sleep(3)

    monkeypatch.setenv("STANZA_RESOURCES_URL", serve(Stalling))
    monkeypatch.setitem(fetch.STALL_SECONDS, "stanza", 1)
    with pytest.raises(
        SpebertError, match=r"stanza: no progress.*spacy: .*conda-forge: .*--fusion=none"
    ):
        find_parser("auto", "en")


def test_no_text_is_parsed_twice(spacy_model, tmp_path):
    texts = ["A dog barks.", "", "  ", "Cats sleep all day."]
    trees = ProcessParser(*spacy_model, cached=True).parse(texts, [99] * 4)
    without_model = ProcessParser(spacy_model.info, tmp_path, cached=True)
    assert without_model.parse(texts, [99] * 4) == trees
    assert [len(tree) for tree in trees] == [4, 0, 0, 5]


def test_a_worker_that_dies_is_one_clear_error_and_loses_no_parse(spacy_model):
    parser = ProcessParser(*spacy_model, cached=True)
    parser.parse(["Parsed in time."], [99])
    parser._workers[0].process.kill()
    with pytest.raises(SpebertError, match=r"worker of the parser spacy.*killed by signal 9"):
        parser.parse(["Too late for this one."], [99])
    assert ParseCache(spacy_model.info).get(["Parsed in time."])
    assert not parser._workers


def test_threads_get_their_own_parses(spacy_model):
    parser = ProcessParser(*spacy_model, cached=False)
    texts = [" ".join(["dogs"] * count) for count in range(1, 41)]
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        trees = threads.map(lambda text: parser.parse([text], [999])[0], texts)
    assert list(map(len, trees)) == list(range(1, 41))


FORKING = """
import multiprocessing, os, pickle, sys
from spebert_tf.text.parts.extractor import open_extractor
from spebert_tf.core.settings.groups import ParserSettings

extractor = open_extractor(ParserSettings(parser="spacy"), "en", cached=False)
expected = extractor.extract(["Dogs bark."])
with multiprocessing.get_context("fork").Pool(1) as pool:  # It pickles the extractor.
    assert pool.apply(extractor.extract, [["Dogs bark."]]) == expected
if not os.fork():
    sys.exit(extractor.extract(["Dogs bark."]) != expected)
assert os.wait()[1] == 0
assert extractor.extract(["Dogs bark."]) == expected
"""


def test_pickled_and_forked_copies_parse_and_leave_the_parents_worker_alone(spacy_model):
    subprocess.run([sys.executable, "-c", FORKING], check=True, timeout=120)


@pytest.mark.parametrize(
    "damage", ["[[0,", "7", '[[0,9,"X","root",-1]]', '[[0,1,"X","y",5]]', None]
)
def test_a_damaged_row_of_the_cache_is_parsed_again(damage, empty_home):
    parses = ParseCache(ParserInfo("spacy", "en", "model", "1"))
    trees = {"Hi": [Word(0, 2, "INTJ", "root", -1)]}
    parses.put(trees)
    with contextlib.closing(sqlite3.connect(cache.home() / "parses.sqlite")) as database, database:
        database.execute("UPDATE trees SET tree = ?", [damage])
    assert parses.get(trees) == {}
    parses.put(trees)
    assert parses.get(trees) == trees


def test_stanza_models_of_an_unknown_release_are_passed_over(
    stanza_dir, empty_home, tmp_path, monkeypatch, caplog
):
    stale = tmp_path / "home" / "stanza_resources"
    stale.parent.mkdir()
    stale.symlink_to(stanza_dir)
    assert installed.find_installed("stanza", "en") is None
    assert "Set STANZA_RESOURCES_DIR" in caplog.text
    with monkeypatch.context() as named:
        named.setenv("STANZA_RESOURCES_DIR", str(stale))
        model = installed.find_installed("stanza", "en")
    assert installed.find_installed("stanza", "en", trained=model.info) == model


def test_a_language_goes_by_stanzas_name_for_it_and_may_have_no_parser():
    resources = {
        "se": {"alias": "sme"},
        "my": {"tokenize": {"a": {}}, "packages": {"default": {"tokenize": "a"}}},
    }
    assert installed.language_code(resources, "se") == "sme"
    assert installed.processors(resources, "my", ("default",)) is None


def test_auto_downloads_no_model_that_has_no_table_of_parts(empty_home, monkeypatch):
    monkeypatch.setenv("SPEBERT_PARSER_SOURCE", "spacy")
    with pytest.raises(SpebertError, match="No stanza model for mk"):
        find_parser("auto", "mk")
    assert not cache.home().exists()
