"""What every parser returns, and the interface that they share."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Word(NamedTuple):
    start: int  # Character offsets into the text.
    end: int
    pos: str  # Universal part of speech.
    relation: str
    head: int  # Index among all the text's words, or -1 for a sentence's root.


Tree = list[Word]
# spaCy's models for these languages learned from Universal Dependencies. The rest have their own.
_SPACY_UD = "ca da el es fi fr hr it ja ko lt nb nl no pl pt ro ru sl sv uk"


def label_set(parser: str, language: str) -> str:
    is_own = parser == "spacy" and language not in _SPACY_UD.split()
    return f"spacy_{language}" if is_own else "ud"


@dataclasses.dataclass(frozen=True)
class ParserInfo:
    """Identifies a parser in caches, records and model folders."""

    name: str  # stanza, spacy or conllu.
    language: str
    model: str
    version: str

    @property
    def label_set(self) -> str:
        return label_set(self.name, self.language)

    def __str__(self) -> str:
        return f"{self.name} ({self.model} {self.version})"


class Parser(Protocol):
    info: ParserInfo

    def parse(self, texts: Sequence[str], needed: Sequence[int]) -> list[Tree]:
        """Returns a tree for each text, which covers at least its first `needed` characters."""

    def close(self) -> None:
        """Ends any worker processes. The parser starts new ones if it is used again."""
