"""Tables that give each word of a dependency tree its sentence part."""

import collections
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, suggestion
from spebert_tf.text.parts.names import PARTS
from spebert_tf.text.parts.tree import ParserInfo, Tree

FORMAT_VERSION = 2
_TABLES = Path(__file__).with_name("tables")
_INHERIT = "head"
_OPTIONAL = {"exceptions", "carriers"}
_CONDITIONS = ("relation", "pos", "has_child", "has_sibling", "under")


@dataclasses.dataclass(frozen=True)
class Rules:
    """A part for each relation, and exceptions that are tried first, in order.

    An exception applies when each of its conditions lists something that is true of the word.
    The part "head" stands for the part of the word's head. Words whose part of speech is among the
    `carriers` pass their part on, and get none: in German's TIGER a preposition heads its phrase.
    """

    relations: Mapping[str, str]
    exceptions: tuple[Mapping[str, Any], ...] = ()
    carriers: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, stored: Any, path: Path) -> "Rules":
        if isinstance(stored, dict):
            stored = dict(stored)
            files.check_version(path, stored.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
            stored = stored if "relations" in stored else {"relations": stored}
        match stored:
            case {"relations": dict(relations), **rest} if relations and set(rest) <= _OPTIONAL:
                exceptions, carriers = rest.get("exceptions", []), rest.get("carriers", [])
            case _:
                raise SpebertError(
                    f'{path} must map relations to parts, as {{"nsubj": "subject"}}.'
                )
        if not isinstance(exceptions, list | tuple) or not all(map(_is_exception, exceptions)):
            raise SpebertError(
                f'{path}: each exception needs a "part", and lists of names under any of '
                f"{', '.join(_CONDITIONS)}."
            )
        if not isinstance(carriers, list) or not all(isinstance(pos, str) for pos in carriers):
            raise SpebertError(f'{path}: "carriers" must list parts of speech, such as "ADP".')
        for part in [*relations.values(), *(exception["part"] for exception in exceptions)]:
            if part not in (*PARTS, _INHERIT):
                raise SpebertError(
                    f"{path}: {part!r} is not one of {', '.join(PARTS)} or {_INHERIT}."
                    + suggestion(str(part), PARTS)
                )
        return cls(
            {name.lower(): part for name, part in relations.items()},
            tuple(exceptions),
            tuple(carriers),
        )

    def to_json(self) -> dict[str, Any]:
        stored = {"relations": dict(self.relations), "exceptions": list(self.exceptions)}
        return stored | ({"carriers": list(self.carriers)} if self.carriers else {})

    def lookup(self, relation: str) -> str | None:
        """A subtype, such as nsubj:pass, falls back to its base relation."""
        return self.relations.get(relation) or self.relations.get(relation.partition(":")[0])

    def label(self, tree: Tree) -> list[int]:
        """The id of each word's part."""
        children = collections.defaultdict(set)
        for word in tree:
            children[word.head].add(word.relation)
        own = [self._own_part(tree, index, children) for index in range(len(tree))]
        parts = []
        for index, word in enumerate(tree):
            for _ in tree:  # Bounded, because a user's tree may have a cycle.
                if own[index] != _INHERIT or tree[index].head < 0:
                    break
                index = tree[index].head
            has_none = own[index] == _INHERIT or word.pos in self.carriers
            parts.append(0 if has_none else PARTS.index(own[index]))
        return parts

    def _own_part(self, tree: Tree, index: int, children: Mapping[int, set[str]]) -> str:
        word = tree[index]
        facts = {
            "relation": {word.relation, word.relation.partition(":")[0]},
            "pos": {word.pos},
            "has_child": children[index],
            "has_sibling": children[word.head],
            "under": {_pos_above_preposition(tree, index)},
        }
        for exception in self.exceptions:
            if not any(facts[c].isdisjoint(names) for c, names in exception.items() if c != "part"):
                return str(exception["part"])
        return self.lookup(word.relation) or "none"


def _is_exception(entry: Any) -> bool:
    return (
        isinstance(entry, dict)
        and "part" in entry
        and all(
            key in _CONDITIONS
            and isinstance(names, list)
            and all(isinstance(n, str) for n in names)
            for key, names in entry.items()
            if key != "part"
        )
    )


def _pos_above_preposition(tree: Tree, index: int) -> str:
    """The part of speech of the word that this word's preposition hangs on."""
    index = tree[index].head
    for _ in range(3):  # Prepositions stack: "out of the box".
        index = tree[index].head if index >= 0 else -1
        if index < 0 or tree[index].pos != "ADP":
            break
    return tree[index].pos if index >= 0 else ""


def has_rules(label_set: str) -> bool:
    return (_TABLES / f"{label_set}.json").is_file()


def built_in_rules(label_set: str) -> Rules:
    path = _TABLES / f"{label_set}.json"
    if not has_rules(label_set):
        raise SpebertError(
            f"There is no table of sentence parts for the label set {label_set}. Use "
            "--parser=stanza, whose labels are the same in every language, or give --part_rules."
        )
    return Rules.from_json(files.read_json(path), path)


def find_rules(part_rules: str | None, parser: ParserInfo) -> Rules:
    if part_rules is None:
        return built_in_rules(parser.label_set)
    return Rules.from_json(files.read_json(Path(part_rules)), Path(part_rules))
