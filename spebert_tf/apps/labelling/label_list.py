"""A project's labels: adding, renaming, merging and deleting them."""

import collections
import functools
from collections.abc import Iterable

from spebert_tf.apps.labelling.store import Store
from spebert_tf.core.errors import SpebertError, excerpt
from spebert_tf.data.projects import LabelEntry, current_labels
from spebert_tf.data.questions.spelling import label_key, label_spelling
from spebert_tf.data.tables.cells import NO_VALUE

MAX_LABELS = 1000
MAX_NAME_CHARACTERS = 200


class StaleError(SpebertError):
    """A write rests on something that has changed since it was shown."""


class LabelList:
    """Former names are remembered, so that the same command does not bring a label back."""

    def __init__(self, store: Store, entries: dict[int, LabelEntry], none_label: str) -> None:
        self.entries = entries
        self.none_label = none_label
        self._store = store
        self._regrouped = False
        self._index()

    def _index(self) -> None:
        self.in_use = [entry for entry in self.entries.values() if entry.in_use]
        self._by_name = {
            _key(entry.name): entry for entry in (*self.entries.values(), *self.in_use)
        }

    def _put(self, entry: LabelEntry) -> LabelEntry:
        self._store.put_label(entry)
        self.entries[entry.id] = entry
        self._index()
        return entry

    def take_regrouped(self) -> bool:
        """Whether a merge, a deletion or the undoing of one has happened since the last call."""
        regrouped, self._regrouped = self._regrouped, False
        return regrouped

    def names(self, ids: Iterable[int]) -> list[str]:
        return [self.entries[each].name for each in current_labels(self.entries, ids) or ()]

    def named(self, name: str, seen: int | None = None) -> LabelEntry:
        """`seen` is the id that it had when it was shown."""
        entry = self._by_name.get(_key(name))
        entry = entry if entry and entry.in_use else None
        if seen is not None and (entry is None or entry.id != seen):
            raise StaleError(
                f"Nothing was saved: the label {excerpt(name)} has been renamed, merged or deleted."
            )
        if entry is None:
            raise SpebertError(f"There is no label {excerpt(name)}.")
        return entry

    def as_typed(self, name: str) -> int:
        """The id of the label that has this name now. It is added if there is none."""
        entry = self._by_name.get(_key(name))
        return (entry if entry and entry.in_use else self.add(name)).id

    def restorable(self) -> list[LabelEntry]:
        """Those that were merged or deleted. A former name has both marks."""
        return [e for e in self.entries.values() if bool(e.deleted) != (e.merged_into is not None)]

    def ids(self, names: Iterable[str], *, revive: bool = True) -> tuple[int, ...]:
        """Adds the names that are new. Without `revive`, a deleted label stays deleted.

        A former name means the label that it was renamed to or merged into.
        """
        ids = set()
        for name in names:
            if _key(name) != _key(self.none_label):
                entry = self._by_name.get(_key(name))
                is_gone = entry and revive and not current_labels(self.entries, [entry.id])
                ids.add(entry.id if entry and not is_gone else self.add(name).id)
        return tuple(sorted(ids))

    def namesakes(self, names: Iterable[str]) -> dict[str, list[int]]:
        """For each of the names that several labels have had, their ids."""
        ids = collections.defaultdict(list)
        for entry in self.entries.values():
            ids[_key(entry.name)].append(entry.id)
        return {name: own for name in names if len(own := ids[_key(name)]) > 1}

    def successor(self, label_id: int) -> int:
        """What a label or a former name stands for now, even if that is deleted."""
        while (into := self.entries[label_id].merged_into) is not None:
            label_id = into
        return label_id

    def add(self, name: str, description: str = "") -> LabelEntry:
        if len(self.in_use) >= MAX_LABELS:
            raise SpebertError(f"A project can have at most {MAX_LABELS:,} labels.")
        return self._put(LabelEntry(self._new_id(), self._free(name), description.strip()))

    def _new_id(self) -> int:
        return max(self.entries, default=0) + 1

    def edit(self, entry: LabelEntry, name: str, description: str) -> None:
        self._put(entry._replace(name=self._free(name, entry), description=description.strip()))
        if _key(name) != _key(entry.name):
            self._put(LabelEntry(self._new_id(), entry.name, merged_into=entry.id, deleted=True))

    def merge(self, entry: LabelEntry, into: LabelEntry) -> None:
        if entry == into:
            raise SpebertError("Choose another label to merge it into.")
        self._regroup(entry._replace(merged_into=into.id))

    def delete(self, entry: LabelEntry) -> None:
        self._regroup(entry._replace(deleted=True))

    def restore(self, label_id: int) -> None:
        """Undoes a merge or a deletion."""
        if (entry := self.entries.get(label_id)) is None:
            raise SpebertError(f"No label has the id {label_id}.")
        self._free(entry.name, entry)
        self._regroup(entry._replace(merged_into=None, deleted=False))

    def _regroup(self, entry: LabelEntry) -> None:
        self._put(entry)
        self._regrouped = True

    def _free(self, name: str, owner: LabelEntry | None = None) -> str:
        """The name as it is stored, if `owner` may have it."""
        name = label_spelling(name)
        if name in NO_VALUE or len(name) > MAX_NAME_CHARACTERS:
            raise SpebertError(
                f"{excerpt(name)} cannot be a label. Give a name of 1 to {MAX_NAME_CHARACTERS} "
                "characters."
            )
        if _key(name) == _key(self.none_label):
            raise SpebertError(f'{excerpt(name)} already stands for "none of these".')
        other = self._by_name.get(_key(name))
        if other and other.in_use and other != owner:
            raise SpebertError(f"There is already a label {excerpt(other.name)}.")
        return name


@functools.lru_cache(maxsize=4 * MAX_LABELS)
def _key(name: str) -> str:
    return label_key(label_spelling(name))
