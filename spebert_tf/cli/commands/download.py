"""Fills $SPEBERT_HOME with a parser model, the encoders that `train` tries, and any data sets."""

from dataclasses import dataclass

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.options import Options, option


@dataclass(frozen=True, kw_only=True)
class DownloadFlags(Options):
    parser: str = option(
        "auto", "The parser model to fetch.", choices=("auto", "stanza", "spacy", "none")
    )
    language: str | None = option(None, "Languages, as a comma list. Default: the tasks', else en.")
    bert_model: str | None = option(
        None,
        "Encoders, as a comma list of presets and hub names, or none. Default: all that `train` "
        "may want for the languages on this machine.",
    )
    task: str | None = option(None, "Data sets, as a comma list of tasks, multitask or all.")


def run(flags: DownloadFlags) -> None:
    from spebert_tf.core import cache
    from spebert_tf.data import tasks
    from spebert_tf.models.hub.encoders import EncoderFiles
    from spebert_tf.text.parts.extractor import find_parser

    groups = {"all": list(tasks.TASKS), "multitask": list(tasks.MULTITASK.values())}
    wanted = [
        tasks.find_task(task) for name in _items(flags.task) for task in groups.get(name, [name])
    ]
    for task in wanted:
        print(f"task {task.name}: {tasks.locate_files(task, None)[0][1].parent}")
    languages = _items(flags.language) or sorted({task.language for task in wanted}) or ["en"]
    encoders = _items(flags.bert_model) or _usual_encoders(languages)
    faults = []
    for name in () if encoders == ["none"] else encoders:
        try:
            print(f"encoder {name}: {EncoderFiles.named(name).weights().parent}")
        except SpebertError as error:  # A run can do with the others.
            faults.append(str(error))
    if flags.parser != "none":
        for language in languages:
            info, folder = find_parser(flags.parser, language)
            print(f"parser {info}: {folder}")
    print(f"Cache: {cache.home()}")
    if faults:
        raise SpebertError("\n".join(dict.fromkeys(faults)))


def _usual_encoders(languages: list[str]) -> list[str]:
    from spebert_tf.inference.loading import can_use_gpu
    from spebert_tf.models.hub.presets import encoders_for

    names = list(dict.fromkeys(name for code in languages for name in encoders_for(code)))
    return [*names, "mpnet"] if "minilm" in names and can_use_gpu() else names


def _items(value: str | None) -> list[str]:
    return [item.strip() for item in (value or "").split(",") if item.strip()]
