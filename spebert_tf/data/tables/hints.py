"""What a caller can tell the reader about a file, so that it has less to guess."""

import dataclasses
import re
from collections.abc import Collection


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hints:
    """Unlike a flag, a hint counts only if the file bears it out.

    Attributes:
        usual_names: common names of columns, as `name_key` spells them. They reveal a header.
        text_names: those of them that columns of text have.
        names: some columns of an earlier file of this kind. The other fields describe it too.
        widths: how many columns such a file may have.
    """

    usual_names: Collection[str] = ()
    text_names: Collection[str] = ()
    names: Collection[str] = ()
    widths: Collection[int] = ()
    delimiter: str | None = None
    quoting: str | None = None
    sheet: str | None = None
    headerless: bool = False

    def is_usual_name(self, cell: str) -> bool:
        is_plain = re.fullmatch(r"\s*\w[\w :-]{0,30}\s*", cell)
        return cell in self.names or (bool(is_plain) and name_key(cell) in self.usual_names)


def name_key(name: str) -> str:
    """A column name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name).casefold() or name.strip()
