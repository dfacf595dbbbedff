"""How a training file was read, so that a file of the same form is read in the same way."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class FileLayout:
    """Columns are positions from 0. None means that the file left a question open."""

    format: str
    delimiter: str | None = None
    quoting: str | None = None
    sheet: str | None = None
    width: int
    header: bool
    text_positions: Sequence[Sequence[int]]  # For each text, the columns that it joins.
    text_names: Sequence[Sequence[str]] = ()
    label_positions: Sequence[int] = ()
    label_names: Sequence[str] = ()
    label_separator: str | None = None
    decimal_mark: str | None = None
    class_names: Sequence[str] = ()  # Of the class ids, where the file gave both.
    missing_values: Sequence[str] = ()  # The cells that meant no answer.
    raw_text: bool = False  # HTML and quoted mail were read as they stood.
    machine_name: str = ""  # Of the column of another model's answers.
    question: str = ""  # Where the file answers several, this layout's own; and then all of them.
    questions: Sequence[str] = ()

    @classmethod
    def of_classes(cls, names: Sequence[str]) -> "FileLayout":
        """Of a file of which nothing is known but the names of its class ids."""
        return cls(format="", width=0, header=True, text_positions=(), class_names=names)

    def to_json(self) -> dict[str, Any]:
        own = {
            k: v for k, v in vars(self).items() if v or not k.startswith(("question", "machine"))
        }
        return dict(json.loads(json.dumps(own)))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | None) -> "FileLayout | None":
        return cls(**stored) if stored else None
