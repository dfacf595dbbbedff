"""`meta.json`: what a folder of records holds and how it was made."""

import dataclasses
from pathlib import Path

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.data.questions.base import Question
from spebert_tf.data.questions.kinds import KINDS
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.number import Number
from spebert_tf.models.stored.spec import parsing_from_json, targets_from_json
from spebert_tf.text.parts.rules import Rules
from spebert_tf.text.parts.tree import ParserInfo

FORMAT_VERSION = 2
META_FILE = "meta.json"


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Everything that decides the records' content."""

    name: str
    data: dict[str, str]  # Each split's checksum.
    labels: tuple[str, ...]
    score_range: tuple[float, float] | None
    is_pair: bool
    language: str
    num_folds: int
    vocabulary: str  # Its checksum.
    do_lower_case: bool
    max_seq_length: int
    padding: str
    pair_encoding: str  # joint or separate.
    parser: ParserInfo | None
    rules: Rules | None
    kind: str  # Of answer.

    @property
    def question(self) -> Question:
        return KINDS[self.kind](self.labels, self.score_range)

    @property
    def fingerprint(self) -> str:
        return files.fingerprint([FORMAT_VERSION, dataclasses.asdict(self)])


@dataclasses.dataclass(frozen=True)
class SplitCounts:
    rows: int
    labelled: int
    truncated: int
    empty_main: int
    empty_other: int
    sha256: str


@dataclasses.dataclass(frozen=True)
class Meta:
    recipe: Recipe
    counts: dict[str, SplitCounts]

    def write(self, folder: Path) -> None:
        files.write_json(
            folder / META_FILE,
            {
                "format_version": FORMAT_VERSION,
                "fingerprint": self.recipe.fingerprint,
                "counts": {name: dataclasses.asdict(c) for name, c in self.counts.items()},
                **dataclasses.asdict(self.recipe),
            },
        )

    @classmethod
    def read(cls, folder: Path) -> "Meta":
        path = folder / META_FILE
        if not path.is_file():
            raise SpebertError(
                f"{folder} has no {META_FILE}. Write records with `spebert records`."
            )
        stored = files.read_versioned(path, FORMAT_VERSION)
        try:
            del stored["fingerprint"]
            # Format 1 had only these two kinds.
            stored.setdefault("kind", Number.kind if stored["score_range"] else Label.kind)
            counts = {name: SplitCounts(**c) for name, c in stored.pop("counts").items()}
            return cls(
                Recipe(**stored | parsing_from_json(stored, path) | targets_from_json(stored)),
                counts,
            )
        except (KeyError, TypeError) as error:
            raise SpebertError(
                f"{path} is damaged ({error!r}). Write the records again."
            ) from error
