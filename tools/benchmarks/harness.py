"""What the benchmarks share: arguments, tasks, running commands, timing and tables."""

import argparse
import contextlib
import csv
import dataclasses
import functools
import importlib
import inspect
import itertools
import json
import os
import pkgutil
import random
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spebert_tf import SpebertError
from spebert_tf.core import processes
from spebert_tf.data import tasks
from spebert_tf.data.examples import Example
from tools import benchmarks

Table = Iterator[dict[str, object]]
Part = Callable[..., Table]
Rows = Sequence[Sequence[str]]
POLARITY = {"mr": ("mr/rt-polarity", "cp1252"), "cr": ("cr/custrev", "utf-8")}
CHATBOTS = ("sofmattress", "powerplay11")  # Their test files have queries labelled "none".
_PARTS: dict[str, Part] = {}
_NO_BENCHMARKS = ("__main__", "harness", "peers")


def part(function: Part) -> Part:
    """Makes `python -m tools.benchmarks MODULE FUNCTION` of a generator of a table's rows.

    It gets a `Bench`. Its keywords become flags, and one whose default is a tuple takes a list.
    """
    _PARTS[function.__name__] = function
    return function


def main() -> None:
    os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""}  # CPU against CPU.
    flags = vars(_parser(sys.argv[1:2]).parse_args())
    folder = flags.pop("output_dir") / flags.pop("benchmark")
    folder.mkdir(parents=True, exist_ok=True)
    added = (flag.removeprefix("--").partition("=") for flag in shlex.split(flags.pop("train")))
    bench = Bench(folder, {name: value or True for name, _, value in added})
    try:
        print_markdown(_PARTS[flags.pop("part")](bench, **flags))
    except SpebertError as error:
        sys.exit(f"error: {error}")


def _parser(chosen: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m tools.benchmarks", description=benchmarks.__doc__)
    modules = parser.add_subparsers(dest="benchmark", required=True)
    names = (module.name for module in pkgutil.iter_modules(benchmarks.__path__))
    by_name = {name: modules.add_parser(name) for name in names if name not in _NO_BENCHMARKS}
    for name in by_name.keys() & chosen:
        by_name[name].description = importlib.import_module(f"{benchmarks.__name__}.{name}").__doc__
        parts = by_name[name].add_subparsers(dest="part", required=True)
        for title, function in _PARTS.items():
            doc = (inspect.getdoc(function) or "").replace("%", "%%")
            own = parts.add_parser(title, help=doc.partition("\n")[0], description=doc)
            own.add_argument("--output_dir", type=Path, default=Path("runs/benchmarks"))
            own.add_argument("--train", default="", help="flags for every `spebert train`")
            for flag, default in (function.__kwdefaults__ or {}).items():
                kind = functools.partial(_parsed, default)
                own.add_argument(f"--{flag}", type=kind, default=default, help="%(default)s")
    return parser


def _parsed(default: object, text: str) -> object:
    if isinstance(default, tuple):
        return tuple(_parsed(default[0], item) for item in text.split(","))
    return text if isinstance(default, str) else json.loads(text)


def print_markdown(rows: Iterable[Mapping[str, object]]) -> None:
    """Prints each row as it comes. Other columns start another table."""

    def cell(value: object) -> str:
        if isinstance(value, float | np.floating):
            value = float(value)
            return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"
        return f"{value:,}" if type(value) is int else "" if value is None else str(value)

    for columns, table in itertools.groupby(rows, tuple):
        print(f"\n| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")
        for row in table:
            print(f"| {' | '.join(map(cell, row.values()))} |", flush=True)


def over_seeds(shares: Sequence[float]) -> str:
    """In points: the mean, the standard deviation and the range."""
    points = 100 * np.array(shares)
    if len(points) == 1:
        return f"{points[0]:.1f}"
    spread = f"{points.std(ddof=1):.1f} ({points.min():.1f} to {points.max():.1f})"
    return f"{points.mean():.1f} ± {spread}"


@dataclasses.dataclass(frozen=True)
class Task:
    """A task of $SPEBERT_DATA_DIR/own. A row is its texts, and then its answer."""

    name: str

    def file(self, split: str) -> Path:
        shared = split == "test" and self.name == "banking_full"
        return data_dir() / "own" / f"{'banking_10shot' if shared else self.name}.{split}.csv"

    def rows(self, split: str) -> list[list[str]]:
        return read_csv(self.file(split))[1:]

    def texts(self, split: str) -> list[str]:
        return [row[0] for row in self.rows(split)]

    @property
    def header(self) -> list[str]:
        return read_csv(self.file("test"))[0]

    @property
    def metric(self) -> str:
        return {"label": "accuracy", "labels": "macro_f1", "score": "pearson"}[self.header[-1]]


def data_dir() -> Path:
    if not (folder := os.environ.get("SPEBERT_DATA_DIR")):
        raise SpebertError("Set SPEBERT_DATA_DIR to the folder of the benchmark data.")
    return Path(folder)


def polarity_rows(name: str) -> Rows:
    """Of mr or cr, shuffled."""
    stem, encoding = POLARITY[name]
    rows = [
        (line.strip(), label)
        for label in ("negative", "positive")
        for line in (data_dir() / f"{stem}.{label[:3]}").read_bytes().decode(encoding).split("\n")
        if line.strip()
    ]
    random.Random(0).shuffle(rows)
    return rows


def examples_of(task: str, split: str) -> Sequence[Example]:
    """Of one of the papers' tasks."""
    return tasks.read_task(tasks.find_task(task), None)[split].examples


def numbered_rows(count: int) -> Iterator[tuple[str, object]]:
    """SST-2's training rows, repeated as needed and numbered so that no two texts are equal."""
    stamp = time.time_ns() % 1000  # Keeps an earlier benchmark's parses from being found.
    for number, row in zip(range(count), itertools.cycle(examples_of("sst2", "train"))):
        yield f"{row.texts[0]} {stamp}{number}", row.answer


def read_csv(path: Path, delimiter: str = ",") -> list[list[str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=delimiter))


class Done(NamedTuple):
    """A finished command. Its peak memory is at least this process's when it began."""

    seconds: float
    peak_mb: int
    output: str
    processor_seconds: float

    def json(self) -> Any:
        return json.loads(self.output.splitlines()[-1])


def run(*command: object) -> Done:
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        child = processes.Child(list(map(str, command)), processes.environment(), stdout=output)
        try:
            _, status, usage = os.wait4(child.process.pid, 0)
            seconds = time.perf_counter() - started
            if status:
                raise SpebertError(f"{shlex.join(map(str, command))} failed: {child.failure()}")
        finally:
            child.end()
        output.seek(0)
        peak = usage.ru_maxrss * (1024 if sys.platform == "linux" else 1) // 10**6
        return Done(seconds, peak, output.read(), usage.ru_utime + usage.ru_stime)


def _command(arguments: Sequence[object], flags: Mapping[str, object]) -> list[str]:
    given = (f"--{name}={value}" for name, value in flags.items() if value is not None)
    return processes.module_command("spebert_tf", *arguments, *given)


def spebert(*arguments: object, **flags: object) -> Done:
    return run(*_command(arguments, flags))


@contextlib.contextmanager
def listening(*arguments: object, **flags: object) -> Iterator[tuple[str, int]]:
    """Starts a command that serves, and yields its address and its process's id."""
    command, env = _command(arguments, flags | {"port": 0}), processes.environment()
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, env=env, stdout=log, stderr=log) as server,
    ):
        try:
            while not (url := re.search(r"http://[\d.]+:\d+", said := Path(log.name).read_text())):
                if server.poll() is not None:
                    raise SpebertError(f"spebert {arguments[0]} failed: {said}")
                time.sleep(0.02)
            yield url[0], server.pid
        finally:
            server.terminate()


def peak_mb(process: int) -> int:
    """Of a process that is running, on Linux."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 // 10**6


@dataclasses.dataclass(frozen=True)
class Bench:
    """A benchmark's folder, which keeps its files and models for the next time."""

    folder: Path
    train_flags: Mapping[str, object]

    def write(self, name: str, header: Sequence[str], rows: Iterable[Iterable[object]]) -> Path:
        with (path := self.folder / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(itertools.chain([header], rows))
        return path

    def train(self, name: str, file: Path, **flags: object) -> tuple[Path, Done]:
        """A finished run is kept, so give `overwrite=True` to time one."""
        folder = self.folder / name
        return folder, spebert("train", file, output_dir=folder, **{**flags, **self.train_flags})

    def export(self, model: Path | str, quantize: str = "int8") -> Path:
        folder = self.folder / f"{Path(model).name}-{quantize}"
        how = {"format": "onnx", "quantize": quantize, "overwrite": True}
        spebert("export", model_dir=model, export_dir=folder, **how)
        return folder

    def kept(self, name: str, measure: Callable[..., Any], *arguments: object) -> Any:
        """The result of a long measurement, so that a benchmark resumes."""
        if not (path := self.folder / f"{name}.json").exists():
            path.write_text(json.dumps(measure(*arguments)))
        return json.loads(path.read_text())


def stages_of(run: Path) -> list[dict[str, Any]]:
    return list(json.loads((run / "config.json").read_text())["training"]["stages"].values())


def timed(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def in_turns(
    contenders: Mapping[str, Callable[[Any], object]], rounds: Iterable[object], pause: float = 0
) -> dict[str, np.ndarray]:
    """Each one's seconds on each round's input. A different one starts each round.

    The `pause` lets the last one's threads stop spinning.
    """
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for number, given in enumerate(rounds):
        for name in np.roll(list(contenders), -number):
            time.sleep(pause)
            seconds[name].append(timed(contenders[name], given))
    return {name: np.array(own) for name, own in seconds.items()}


def times(above: np.ndarray, below: np.ndarray) -> str:
    """The median of the rounds' ratios, because a shared machine's speed drifts."""
    return f"{statistics.median(above / below):.2f}x"
