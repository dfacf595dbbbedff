"""Plays a user of `spebert label`, who gives the gold labels."""

import collections
import os
import secrets
import shutil
import time
import urllib.parse
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import requests

import spebert_tf
from spebert_tf.apps.labelling.api import serving
from spebert_tf.apps.labelling.corpus import Corpus, open_file
from spebert_tf.apps.labelling.encoders import first_encoder
from spebert_tf.apps.labelling.model import PageModel, fit_model
from spebert_tf.apps.labelling.session import Session
from spebert_tf.apps.labelling.vectors import CorpusVectors
from spebert_tf.core import files
from spebert_tf.core.arrays import unit
from tools.benchmarks.harness import (
    POLARITY,
    Bench,
    Rows,
    Table,
    Task,
    listening,
    over_seeds,
    part,
    peak_mb,
    polarity_rows,
    read_csv,
)

_BANKING = "banking_full"
_MOST_REVIEWS = 6500
# Resolves once the next text has been painted.
_TIME_A_KEY = """() => { window.took = new Promise((resolve) => {
  let pressed;
  addEventListener("keydown", (key) => (pressed = key.timeStamp), { once: true, capture: true });
  new MutationObserver((_, observer) => {
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - pressed)));
  }).observe(document.querySelector(".question"), { childList: true });
}); }"""


class Embedded(NamedTuple):
    texts: np.ndarray
    labels: np.ndarray
    vectors: np.ndarray


def _rows_of(name: str, split: str = "train") -> Rows:
    """Of mr, cr or a task of own/."""
    return polarity_rows(name)[:_MOST_REVIEWS] if name in POLARITY else Task(name).rows(split)


def _embedded(bench: Bench, name: str, encoder: str, split: str = "train") -> Embedded:
    texts, labels = np.array(_rows_of(name, split), object).T
    if not (path := bench.folder / f"{name}-{split}-{Path(encoder).name}.npy").exists():
        np.save(path, spebert_tf.load(encoder).encode(texts.tolist()))
    return Embedded(texts, labels, np.load(path))


def _new_project(bench: Bench, texts: Iterable[str], known: Mapping[str, np.ndarray]) -> Path:
    """A file to label. Its project's cache has the vectors that are `known`, by encoder."""
    file = bench.write("pool", ["text"], zip(texts))
    files.remove(project := file.with_suffix(".labels"))
    for encoder, vectors in known.items():
        project.mkdir(exist_ok=True)
        corpus = Corpus(*open_file(str(file), spebert_tf.LabelSettings()))
        first_rows = [rows[0] - 1 for rows in corpus.rows_of]
        with spebert_tf.load(encoder) as model:
            cache = CorpusVectors(corpus, model, project)
            cache.put(list(range(len(first_rows))), vectors[first_rows])
    return file


def _client() -> requests.Session:
    """It has the key of the pages that start from now on."""
    http, key = requests.Session(), os.environ.setdefault("SPEBERT_API_KEY", secrets.token_hex())
    http.headers["Authorization"] = f"Bearer {key}"
    return http


def accuracy(model: PageModel | None, session: Session, task: Embedded) -> float:
    assert model is not None
    answers = model.guess(task.vectors).answers
    return float(np.mean([session.project.labels.names(a)[0] for a in answers] == task.labels))


def in_random_order(session: Session, pool: Embedded, count: int) -> PageModel | None:
    """The same learner, with the labels' names, on the first rows. It trains on all of them."""
    labels = session.project.labels
    names = session.learner.vectors.of_examples(entry.example for entry in labels.in_use)
    answers = [(entry.id,) for entry in labels.in_use]
    answers += [(labels.named(name).id,) for name in pool.labels[:count]]
    return fit_model(np.vstack([names, pool.vectors[:count]]), answers)


@part
def quality(
    bench: Bench,
    *,
    tasks: tuple[str, ...] = (_BANKING, "mr", "cr"),
    seeds: int = 10,
    labels: int = 400,
    encoder: str = "",
) -> Table:
    """Accuracy beside random order, and how often the page's interval covers the truth.

    The script pauses only at each hundredth label, so it gives the model less time to refit than a
    person would. Without --encoder, the page chooses.
    """

    def rows_for(session: Session, name: str, rows: np.ndarray | None) -> Embedded:
        """With the vectors of the page's present encoder. With no `rows`, the test file's."""
        own = session.project.settings["encoder"]
        if rows is None:
            return _embedded(bench, name, own, "test")
        return Embedded(*(column[rows] for column in _embedded(bench, name, own)))

    for name in tasks:
        texts, gold = np.array(_rows_of(name), object).T
        names, figures = sorted(set(gold)), collections.defaultdict(list)
        last: list[str] = []
        first = encoder or first_encoder("en", len(names))["encoder"]
        for seed in range(seeds):
            order = np.random.default_rng(seed).permutation(len(texts))
            pool, unseen = np.split(order, [min(5000, len(order) - 1200)])
            known = {own: _embedded(bench, name, own).vectors[pool] for own in {first, *last}}
            file = _new_project(bench, texts[pool], known)
            settings = spebert_tf.LabelSettings(
                labels=",".join(names), bert_model=encoder or None, port=0, seed=seed
            )
            with _client() as http, serving(file, settings) as (guard, session):
                url, covered = urllib.parse.urljoin(guard.address, "/api"), []
                for given in range(1, labels + 1):
                    row = http.get(f"{url}/next").json()["row"]
                    body = {"row": row, "labels": [gold[pool[row - 1]]]}
                    http.post(f"{url}/labels", json=body).raise_for_status()
                    if given % 100 == 0:
                        session.learner.wait_for_encoder()
                        shown = http.get(f"{url}/status").json()["accuracy"]
                        others = rows_for(session, name, unseen)
                        truth = accuracy(session.learner.fit.model, session, others)
                        covered.append(shown["low"] <= truth <= shown["high"])
                test = rows_for(session, name, None if name == _BANKING else unseen)
                figures["the page"].append(accuracy(session.learner.fit.model, session, test))
                for count in (labels, 2 * labels):
                    model = in_random_order(session, rows_for(session, name, pool), count)
                    figures[f"random order, {count}"].append(accuracy(model, session, test))
                figures["covered"].append(float(np.mean(covered)))
                last.append(session.project.settings["encoder"])
        scores = {key: over_seeds(own) for key, own in figures.items()}
        yield {"task": name, "encoders": ", ".join(last), **scores}
        if name == _BANKING:
            flags = {"test_file": Task(name).file("test"), "fine_tune": False, "overwrite": True}
            run = bench.train("project", file.with_suffix(".labels"), **flags)[0]
            trained = 100 * files.read_json(run / "metrics.json")["test"]["accuracy"]
            yield {"last seed's page": 100 * figures["the page"][-1], "train PROJECT": trained}


@part
def speed(
    bench: Bench, *, rows: int = 100_000, presses: int = 120, encoder: str = "minilm"
) -> Table:
    """In Chromium: while a new file is being embedded, and with every vector in memory.

    For the second, Banking77's vectors with some noise stand in for the file's own.
    """
    from playwright.sync_api import sync_playwright

    task, random, http = _embedded(bench, _BANKING, encoder), np.random.default_rng(0), _client()
    drawn = random.integers(len(task.texts), size=rows)
    texts = [f"{text.strip()} (ticket {number})" for number, text in enumerate(task.texts[drawn])]
    gold, names = (
        dict(zip(texts, task.labels[drawn], strict=True)),
        ",".join(sorted(set(task.labels))),
    )
    noise = 0.015 * random.standard_normal(task.vectors[drawn].shape, np.float32)
    for state, vectors in (
        ("being embedded", None),
        ("embedded", unit(task.vectors[drawn] + noise)),
    ):
        file = _new_project(bench, texts, {} if vectors is None else {encoder: vectors})
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.set_extra_http_headers({"Authorization": str(http.headers["Authorization"])})
            started, times = time.perf_counter(), []
            with listening("label", file, labels=names, bert_model=encoder, open_browser=False) as (
                url,
                process,
            ):
                page.goto(url)
                page.wait_for_selector(".question .text")
                first = time.perf_counter() - started
                for _ in range(presses):
                    page.keyboard.insert_text(gold[page.text_content(".question .text") or ""])
                    page.wait_for_timeout(500)  # Two labels a second: faster than anyone reads.
                    page.evaluate(_TIME_A_KEY)
                    page.keyboard.press("Enter")
                    times.append(page.evaluate("() => window.took"))
                search = {"query": "fee", "by": "meaning", "shown": []}
                http.post(f"{url}/api/rows", json=search).raise_for_status()
                for route in ("groups", f"export.csv?guesses={vectors is not None}"):
                    http.get(f"{url}/api/{route}").raise_for_status()
                yield {
                    "the file is": state,
                    "first text, s": first,
                    "next text, median ms": np.median(times),
                    "95th percentile": np.percentile(times, 95),
                    "peak MB": peak_mb(process),
                }


@part
def suspects(bench: Bench) -> Table:
    """A tenth of the rows get the label of a random row of another class."""
    random, reviews = np.random.default_rng(1), _rows_of("cr")
    banking = _rows_of(_BANKING)
    rare = [row for row in reviews if row[1] == "negative"][:40]
    samples: dict[str, Rows] = {
        "banking_full, 1,500 rows": [banking[i] for i in random.permutation(len(banking))[:1500]],
        "emotion_500": _rows_of("emotion_500"),
        "cr, 1,000 rows": reviews[:1000],
        "cr, 40 negative rows in 1,000": rare + [r for r in reviews if r[1] == "positive"][:960],
    }
    for number, (name, rows) in enumerate(samples.items()):
        texts, gold = (np.array(column, object) for column in zip(*rows, strict=True))
        flips = 0 if rows[:40] == rare else len(rows) // 10
        flipped, labels = random.permutation(len(rows))[:flips], gold.copy()
        labels[flipped] = [random.choice(gold[gold != own]) for own in gold[flipped]]
        file = bench.write(f"flipped-{number}", ["text", "label"], zip(texts, labels, strict=True))
        run = bench.train(file.stem, file, fine_tune=False)[0]
        listed = [int(row[0]) - 1 for row in read_csv(run / "suspect_labels.csv")[1:]]
        header, *scored = read_csv(run / "eval" / "cv.tsv", "\t")
        given, predicted = header.index("gold"), header.index("prediction")
        yield {
            "file": name,
            "flipped": flips,
            "predicted otherwise": sum(row[given] != row[predicted] for row in scored),
            "suspects": len(listed),
            "of those, flipped": np.isin(listed, flipped).sum(),
        }
