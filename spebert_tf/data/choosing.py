"""Chooses the texts and the target of a table that may pose any problem."""

import dataclasses
import shlex
from collections.abc import Sequence
from typing import Any

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.data.columns import Columns, given_columns
from spebert_tf.data.profiles import Profile, Role, profiles
from spebert_tf.settings.groups import DataSettings
from spebert_tf.tables import headers
from spebert_tf.tables.table import Table

_TEXTUAL = (Role.PROSE, Role.NAME)
_PREDICTABLE = (Role.CATEGORY, Role.MARK, Role.NUMBER)
_PAIR_PROBLEMS = ("similarity", "retrieval")
_MOST_CANDIDATES = 8
_Group = list[Profile]


@dataclasses.dataclass
class Chooser:
    """Goes by the flags, then by the usual names, then by what the columns hold."""

    table: Table
    settings: DataSettings
    problem_type: str

    def __post_init__(self) -> None:
        self.profiles = profiles(self.table)
        if not any(column.values for column in self.profiles):
            raise SpebertError(f"{self.table.name} has no rows.")
        self._roles = [column.role() for column in self.profiles]
        self._free = list(self.profiles)

    def columns(self) -> Columns:
        no_pair = (self.settings.text_pair_column or "").lower() == "none"
        text = self._given("text_column")
        pair = [] if no_pair else self._given("text_pair_column")
        target = [] if self.problem_type == "retrieval" else self._given("label_column")
        may_pair = not no_pair and self.problem_type != "regression"
        if may_pair and not pair and (not text or self.problem_type in _PAIR_PROBLEMS):
            pair = self._take(self._named(headers.PAIR_NAMES))
        text = text or self._take(self._named(headers.FIRST_TEXT_NAMES) if pair else [])
        if not target and self.problem_type != "retrieval":
            has_text = bool(text or self._named(headers.TEXT_NAMES))
            target = self._take(self._target(has_text=has_text, is_pair=bool(pair)))
        needs_pair = self.problem_type in _PAIR_PROBLEMS or not target
        if not target and self.problem_type not in ("auto", "retrieval"):
            raise self._no_target()
        if needs_pair and not pair:
            text, pair = self._two_texts(text, target, may_pair)
        elif not text:
            text, pair = self._texts(pair, target, may_pair)
        positions = [tuple(column.position for column in group) for group in (text, pair, target)]
        return Columns(tuple(filter(None, positions[:2])), positions[2])

    def unused(self) -> list[str]:
        """The columns that might have been meant, and were not taken."""
        return [self._title(column) for column in self._having(*_TEXTUAL, *_PREDICTABLE)]

    def _role(self, column: Profile) -> Role:
        return self._roles[column.position]

    def _having(self, *roles: Role) -> _Group:
        return [column for column in self._free if self._role(column) in roles]

    def _take(self, columns: _Group) -> _Group:
        taken = {column.position for column in columns}
        self._free = [column for column in self._free if column.position not in taken]
        return columns

    def _given(self, flag: str) -> _Group:
        positions = given_columns(self.table, flag, getattr(self.settings, flag))
        if not set(positions) <= {column.position for column in self._free}:
            raise SpebertError(f"--{flag} names a column that is a text's already. Choose another.")
        return self._take([self.profiles[position] for position in positions])

    def _named(self, names: Sequence[str]) -> _Group:
        """The free text columns with a usual name. The first of `names` outranks the rest."""
        textual = self._having(*_TEXTUAL, Role.CATEGORY, Role.CONSTANT)
        first = [column for column in self._free if column.key == names[0] and column.values]
        named = [column for column in textual if column.key in names]
        return first or [column for column in named if self._role(column) in _TEXTUAL] or named

    def _target(self, *, has_text: bool, is_pair: bool) -> _Group:
        wants_number = self.problem_type in ("regression", "similarity")
        usable = (
            self._having(Role.NUMBER, Role.MARK) if wants_number else self._having(*_PREDICTABLE)
        )
        marks = [] if wants_number else self._having(Role.MARK)
        is_wide = len(marks) > 2 or len(marks) == len(usable) == 2  # A column for each label?
        if is_wide and self.problem_type == "multi_label":
            return marks
        tiers = self._named_targets(marks if is_wide else [], scores_first=wants_number or is_pair)
        if is_wide and not any(tiers):
            return marks
        names = {*headers.LABEL_NAMES, *headers.LABEL_SET_NAMES, *headers.RARER_LABEL_NAMES}
        tiers.append([column for column in usable if names.intersection(column.name_words[-1:])])
        tiers.append([column for column in usable if names.intersection(column.name_words[:1])])
        if not has_text and not self._having(*_TEXTUAL):  # Texts that repeat look like labels.
            longest = max(usable, key=lambda column: column.words, default=None)
            usable = [column for column in usable if column is not longest]
        texts = (*headers.TEXT_NAMES, *headers.ANSWER_NAMES)
        tiers.append([column for column in usable if column.key not in texts or column.words < 3])
        candidates = next(filter(None, tiers), [])
        if len(candidates) > 1:
            raise self._ambiguous("what to predict", "label_column", candidates)
        return candidates

    def _named_targets(self, marks: _Group, *, scores_first: bool) -> list[_Group]:
        """The columns with a target's name, the surest first. One of `marks` may be "topic"."""

        def named(*names: str) -> _Group:
            columns = [column for column in self._free if column.key in names and column.values]
            return [column for column in columns if self._role(column) != Role.PROSE]

        sure = [
            [column for column in self._free if column.key == "label"],
            named("labels", "target", "y"),
        ]
        scores = named(*headers.SCORE_NAMES)
        if self.problem_type in ("regression", "similarity"):
            return [scores, *sure]
        labels = [
            c for c in named(*headers.LABEL_NAMES, *headers.LABEL_SET_NAMES) if c not in marks
        ]
        if self.problem_type != "auto":
            return [*sure, labels, scores]
        return [*sure, scores if scores_first else [], labels + scores]

    def _prose(self) -> _Group:
        """The columns that could be a text, without those that are sparse or far shorter."""
        columns = self._having(Role.PROSE) or self._having(Role.NAME) or self._having(Role.CATEGORY)
        longest = max((column.words for column in columns), default=0)
        columns = [column for column in columns if column.words >= min(4, longest / 2)]
        return [column for column in columns if column.filled > 0.5] or columns

    def _texts(self, pair: _Group, target: _Group, may_pair: bool) -> tuple[_Group, _Group]:
        """For a problem with a target, which takes one text or two."""
        named = self._named(headers.TEXT_NAMES)
        candidates = named or self._prose()
        may_pair = may_pair and not pair
        grades_pairs = len(target) == 1 and self._role(target[0]) in (Role.MARK, Role.NUMBER)
        questions = [c for c in self._free if c.key in headers.QUESTION_NAMES]
        answers = [c for c in self._having(*_TEXTUAL) if c.key in headers.ANSWER_NAMES]
        if may_pair and grades_pairs and len(questions) == len(answers) == 1:
            return self._take(questions), self._take(answers)
        titles = [c for c in self._having(*_TEXTUAL) if c.key in headers.TITLE_NAMES]
        bodies = [column for column in candidates if column not in titles]
        if len(titles) == len(bodies) == 1 and not pair:
            return self._take(titles + bodies), []
        if len(candidates) == 1:
            return self._take(candidates), pair
        if may_pair and len(candidates) == 2 and not named:
            shorter, longer = sorted(column.words for column in candidates)
            if longer < 1.3 * shorter:
                return self._take(candidates[:1]), self._take(candidates[1:])
        raise self._ambiguous("where the text is", "text_column", candidates, may_pair=may_pair)

    def _two_texts(self, text: _Group, target: _Group, may_pair: bool) -> tuple[_Group, _Group]:
        text = text or self._take(self._named(headers.QUESTION_NAMES)[:1])
        missing = 1 if text else 2
        everything = [
            column
            for column in self._having(*_TEXTUAL, Role.CATEGORY)
            if self._role(column) in _TEXTUAL
            or column.words >= 3
            or column.key in headers.ANSWER_NAMES
        ]
        options = [self._named(headers.ANSWER_NAMES), self._prose(), everything]
        chosen = next((columns for columns in options if len(columns) == missing), None)
        if not may_pair or len(everything) < missing:
            if not target and self.problem_type == "auto":
                raise self._no_target()
            raise SpebertError(
                f"--problem_type={self.problem_type} needs two texts a row, and {self.table.name} "
                f"has one. {self._listing(self.profiles)}"
            )
        if chosen is None:
            raise self._ambiguous("which two texts to pair", "", text + everything, may_pair=True)
        *first, second = self._take(chosen)
        return text or first, [second]

    def _title(self, column: Profile) -> str:
        return excerpt(column.name, 40) if column.name else f"column {column.position + 1}"

    def _reference(self, column: Profile) -> str:
        """What a flag calls a column by."""
        is_plain = column.name.isprintable() and "," not in column.name and column.key != "none"
        is_unique = column.name and self.table.columns.count(column.name) == 1
        return column.name if is_plain and is_unique else str(column.position + 1)

    def _sample(self, column: Profile) -> str:
        distinct = list(dict.fromkeys(column.values))[:3]
        values = ", ".join(excerpt(value, 30) for value in distinct)
        return f"{self._title(column)} ({self._role(column)}): {values}"

    def _listing(self, columns: _Group) -> str:
        lines = "".join(f"\n  {self._sample(column)}" for column in columns[:20])
        return f"Read as {self.table.description}, its columns are:{lines}"

    def _command(self, **flags: str) -> str:
        given: dict[str, Any] = {
            option.name: getattr(self.settings, option.name)
            for option in self.settings.options()
            if getattr(self.settings, option.name) != option.default
        }
        if self.problem_type != "auto":
            given["problem_type"] = self.problem_type
        file = given.pop("train_file", "FILE")
        words = [f"--{name}={shlex.quote(str(value))}" for name, value in (given | flags).items()]
        return " ".join(["spebert train", shlex.quote(file), *words])

    def _no_target(self) -> SpebertError:
        return SpebertError(
            f"{self.table.name} has no column of labels or numbers to predict. Add one, or name "
            f"it with --label_column. {self._listing(self.profiles)}"
        )

    def _ambiguous(
        self, question: str, flag: str, candidates: _Group, *, may_pair: bool = False
    ) -> SpebertError:
        if not candidates:
            return SpebertError(
                f"{self.table.name} has no column of text. Name one with --text_column. "
                + self._listing(self.profiles)
            )
        lines = [f"{self.table.name}: cannot tell {question}. Run the command that you mean."]
        for column in candidates[:_MOST_CANDIDATES]:
            lines.append(f"  {self._sample(column)}")
            if flag:
                lines.append(f"    {self._command(**{flag: self._reference(column)})}")
        if rest := candidates[_MOST_CANDIDATES:]:
            lines.append(f"  Or {some(map(self._title, rest))}")
        names = [self._reference(column) for column in candidates]
        if flag == "text_column":
            lines += [
                "  Joined into one text:",
                f"    {self._command(text_column=','.join(names))}",
            ]
        if flag == "label_column" and all(self._role(c) != Role.NUMBER for c in candidates):
            command = self._command(label_column=",".join(names))
            lines += ["  All of them, as several labels a row:", f"    {command}"]
        if may_pair:
            command = self._command(text_column=names[0], text_pair_column=names[1])
            lines += ["  The first two as a pair:", f"    {command}"]
        return SpebertError("\n".join(lines))
