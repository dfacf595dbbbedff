"""The settings of `spebert label`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.groups import MAX_SEED, TableSettings
from spebert_tf.core.settings.options import option
from spebert_tf.data.questions.spelling import described_labels

USUAL_PORT = 8765
# The settings that say how a file is read.
READING = (
    *(option.name for option in TableSettings.options()),
    "label_column",
    "label_separator",
    "machine_column",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelSettings(TableSettings):
    labels: str | None = option(
        None, "The labels, as a,b,c. A description may follow a name: 'refund=wants money back'."
    )
    questions: str | None = option(
        None,
        "Several questions, as 'topic: a,b; tags[]: c,d', where [] allows several labels. One that "
        "the project lacks is added.",
    )
    label_column: str | None = option(
        None, "A column that has some of the labels already, or none. Default: by its name."
    )
    label_separator: str | None = option(None, "What stands between several labels in a cell.")
    machine_column: str | None = option(
        None, "A column of another model's answers, such as an LLM's. Default: machine_label."
    )
    multi_label: bool = option(False, "A text can have several labels. The page has a switch too.")
    none_label: str | None = option(None, 'What files call "none of these". Default: none.')
    model_dir: str | None = option(None, "Review the suspect labels of this `spebert train` run.")
    project_dir: str | None = option(
        None, "Where the labels are kept. Default: NAME.labels, beside the file."
    )
    bert_model: str | None = option(None, "The encoder. Default: chosen by the labels.")
    seed: int = option(0, "Decides a new project's random sample.", low=0, high=MAX_SEED)
    host: str = option("127.0.0.1", "The address to listen on. Any other needs an API key.")
    port: int | None = option(
        None, f"0 takes any free port. Default: {USUAL_PORT}, if it is free.", low=0, high=65535
    )
    api_key: str | None = option(None, "The key to the page. Default: $SPEBERT_API_KEY.")
    open_browser: bool = option(True, "Open the page in a browser.")

    def check(self) -> None:
        if self.none_label is not None and not self.none_label.strip():
            raise SpebertError("--none_label is blank. Give a name, such as none.")

    def reading_as(self, earlier: Mapping[str, Any]) -> "LabelSettings":
        """Reads the file as a run or a project did, where these settings do not say how."""
        unsaid = (n for n in READING if getattr(self, n) is None or getattr(self, n) is False)
        reading: Any = {name: earlier[name] for name in unsaid if name in earlier}
        return dataclasses.replace(self, **reading)

    def described_labels(self) -> list[tuple[str, str]]:
        """Each name of `labels`, with its description."""
        return described_labels(self.labels or "")
