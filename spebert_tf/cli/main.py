"""The `spebert` program: picks the command, and turns errors into one message each."""

import gc
import importlib
import io
import logging
import os
import signal
import sys
import typing
from collections.abc import Sequence
from pathlib import Path

from spebert_tf import __version__
from spebert_tf.cli import flags
from spebert_tf.core import files
from spebert_tf.core.errors import Interrupted, SpebertError, excerpt, printable, suggestion
from spebert_tf.core.processes import keep_threads_within_quota

COMMANDS = {
    "ask": "have an LLM label a file",
    "label": "label a file in a browser, with a model that helps and says when to stop",
    "train": "train the best model that a file of your own allows",
    "classifier": "fine-tune SpeBERT on labelled texts or pairs",
    "similarity": "fine-tune SpeBERT on scored pairs",
    "multitask": "train Speedy SBERT: similarity, sentiment and paraphrase",
    "calibrate": "make a model's promises hold on a labelled sample of real traffic",
    "predict": "predict texts or a table with a trained model",
    "summarize": "say how common each label is in a file, what changed, and what is new",
    "evaluate": "score a model on a labelled file",
    "search": "find the rows of a corpus that are nearest to a query",
    "embed": "write sentence embeddings",
    "export": "write a SavedModel, an ONNX model or a Hugging Face folder",
    "distill": "train a small, fast student of a model on unlabelled texts",
    "serve": "serve a model over HTTP",
    "parts": "show the sentence parts of texts",
    "records": "write TFRecords with part masks",
    "reproduce": "run the grid of one of the papers' tables",
    "compare": "say which of some models is better on a labelled file, and what got worse",
    "download": "fetch parser models, data sets and encoders ahead of time",
}
_HELP_FLAGS = {"--help", "-h", "--helpfull", "--helpshort"}


def main(command: str | None = None) -> None:
    """Runs `command`, or the one that the first argument names, and exits."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # Else TensorFlow also imports Keras 3, which nothing here uses and which takes seconds.
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    gc.set_threshold(50_000)  # Imports and tracing make many objects, and little garbage.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    _set_up_logging()
    signal.signal(signal.SIGTERM, _terminated)
    status = run([command, *sys.argv[1:]] if command else sys.argv[1:])
    gc.freeze()  # Spares the exit two seconds of freeing TensorFlow's modules one by one.
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    try:
        status = _dispatch(list(arguments))
        sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (SpebertError, OSError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 2
    except ModuleNotFoundError as error:
        lacks = (
            f"This command needs {error.name}, which this install lacks. See "
            "docs/guides/install.md."
        )
        print(f"error: {lacks}", file=sys.stderr)
        return 2
    except MemoryError:
        print("error: Ran out of memory. Use a smaller model, batch or file.", file=sys.stderr)
        return 2
    except KeyboardInterrupt as error:
        print(f"\n{str(error) or 'Interrupted.'}", file=sys.stderr)
        return 128 + getattr(error, "signal_number", signal.SIGINT)
    return status


def _dispatch(arguments: list[str]) -> int:
    name, *rest = arguments or ["--help"]
    if name == "--version":
        print(f"spebert_tf {__version__}")
    elif name in (*_HELP_FLAGS, "help"):
        listing = "\n".join(f"  {command:<12}{job}" for command, job in COMMANDS.items())
        print(
            f"usage: spebert COMMAND [FLAGS]\n\n{listing}\n\n`spebert COMMAND --help` lists its "
            "flags."
        )
    elif name not in COMMANDS:
        raise SpebertError(
            f"There is no command {name!r}.{suggestion(name, COMMANDS)} `spebert --help` lists "
            "them."
        )
    else:
        module = importlib.import_module(f"spebert_tf.cli.commands.{name}")
        declared = typing.get_type_hints(module.run)["flags"]
        takes = getattr(module, "ARGUMENTS", "")
        if _HELP_FLAGS.intersection(rest[: rest.index("--")] if "--" in rest else rest):
            print(
                f"usage: spebert {name} [FLAGS] "
                f"{takes}\n\n{module.__doc__}\n\n{flags.describe(declared)}"
            )
            return 0
        settings, positional = flags.parse(declared, rest)
        if positional and not takes:
            raise SpebertError(
                f"`spebert {name}` takes only flags, not {excerpt(positional[0])}. Write them as "
                "--name=value."
            )
        keep_threads_within_quota()
        named = map(Path, positional if takes == "FILE" else ())
        with files.as_private_as([*settings.input_paths(), *named]):
            return module.run(settings, *([positional] if takes else [])) or 0
    return 0


def _terminated(number: int, frame: object) -> None:
    raise Interrupted("Terminated.", number)


class _Handler(logging.Handler):
    """Writes to stderr, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        write = tqdm.write if sys.stderr.isatty() else print
        write(prefix + printable(record.getMessage()), file=sys.stderr)


def _set_up_logging() -> None:
    logger = logging.getLogger("spebert_tf")
    logger.addHandler(_Handler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logging.getLogger("tensorflow").addFilter(lambda record: record.levelno >= logging.ERROR)
    logging.root.addHandler(logging.NullHandler())
