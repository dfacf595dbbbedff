"""The columns that nobody named, by their usual names and then by what they hold."""

import collections
import dataclasses
import logging
import shlex
from collections.abc import Collection, Iterator, Sequence

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.columns import names
from spebert_tf.data.columns.profiles import Profile, Role
from spebert_tf.data.questions import aspects
from spebert_tf.data.questions.base import Question
from spebert_tf.data.tables.cells import are_numbers, name_key
from spebert_tf.data.tables.rows import cell_text
from spebert_tf.data.tables.table import Table

_log = logging.getLogger(__name__)
_TEXTUAL = (Role.PROSE, Role.NAME)
_PREDICTABLE = (Role.CATEGORY, Role.MARK, Role.NUMBER)
_Group = list[Profile]
_MOST_SHOWN = 12
_MOST_FURTHER = 5
ONE_TEXT_ADVICE = (
    "An encoder has no labels, and only scores pairs. For single texts, train a model with "
    "`spebert train FILE`, or get their vectors with `spebert embed`."
)


@dataclasses.dataclass
class Guesser:
    """Each step takes its columns from those that are still `free`. `Schema` explains the rest."""

    table: Table
    free: _Group
    kind: type[Question] | None
    automatic: bool
    answer_optional: bool
    partly_labelled: bool
    may_pair: bool
    command: str  # What a message's flags are added to.
    machine_answers: Sequence[str] = ()
    labels: Sequence[str] = ()

    def complete(
        self, text: _Group, pair: _Group, target: _Group, *, needs_pair: bool
    ) -> tuple[_Group, _Group, _Group]:
        if self.may_pair and not pair and (needs_pair or not text):
            pair = self._one_named(names.SECOND_TEXT, "text_pair_column")
        if needs_pair and not pair and not self.automatic:
            pair = self._one_named(names.REPLY, "text_pair_column")
        text = text or (self._one_named(names.FIRST_TEXT, "text_column") if pair else [])
        if self.kind and self.partly_labelled:
            target = target or self._take(self._partial_answers())
        elif self.kind and not target:
            target = self._take(self._target(has_text=bool(text), is_pair=bool(pair)))
        if not pair and (
            needs_pair or (self.kind is Question and not (target or self.partly_labelled))
        ):
            text, pair = self._two_texts(text)
        elif not text:
            text, pair = self._texts(pair, target)
        if self.kind not in (None, Question) and not target and not self.answer_optional:
            # In a few rows no label repeats, and long labels look like texts.
            target = self._having(Role.NAME, Role.CONSTANT, *_PREDICTABLE) or [
                c for c in self._having(Role.PROSE) if len(set(c.values)) * 2 <= len(c.values)
            ]
            if len(self._take(target)) != 1:
                raise self._no_target()
        return text, pair, target

    def unused(self) -> tuple[str, ...]:
        return tuple(column.title for column in self._having(*_TEXTUAL, *_PREDICTABLE))

    def further_answers(self, target: _Group) -> str:
        """Advice, if columns that are left look like answers too."""
        further = self._like_answers()
        if len(target) != 1 or not further or self.partly_labelled or not self.automatic:
            return ""
        every = (*target, *further[:_MOST_FURTHER])
        listed = ",".join(_reference(self.table, column) for column in every)
        return (
            f"Further columns look like answers: {some((c.title for c in further), 5)}. For one "
            f"model that gives them too, pass --label_column={shlex.quote(listed)}"
        )

    def _like_answers(self) -> _Group:
        """Of columns of numbers, only those whose names say that somebody judged the text."""
        return [
            column
            for column in self._having(*_PREDICTABLE)
            if column.name
            and (column.role is not Role.NUMBER or names.JUDGEMENT_WORDS & {*column.name_words})
        ]

    @property
    def _kind(self) -> type[Question]:
        return self.kind or Question

    def _partial_answers(self) -> _Group:
        """Unless it is called `label`, a column without gaps is taken to mean something else."""
        for name in ("label", "labels"):
            if named := [column for column in self.free if column.key == name]:
                return named[:1]
        usual = [column for column in self.free if column.key in names.LABEL + names.LABEL_SET]
        if len(usual) == 1:
            cells = (cell_text(row.values[usual[0].position]) for row in self.table.rows())
            if not all(map(str.strip, cells)):
                return usual
        alike = [column for column in self.free if self._is_like_the_machines(column)]
        if len(scores := [c for c in alike if c.key in names.SCORE and c.filled < 0.5]) == 1:
            return scores
        for column in alike:
            _log.warning(
                "The column %s looks like answers too, and is not used. If people gave them, name "
                "it with --label_column", column.title,
            )  # fmt: skip
        for column in (column for column in usual if column not in alike):
            _log.info(
                "To start from the labels in the column %s, name it with --label_column",
                column.title,
            )
        return []

    def _is_like_the_machines(self, column: Profile) -> bool:
        theirs = self.machine_answers
        if theirs and column.values and column.key in names.SCORE:
            return are_numbers(theirs)
        known = set(map(str.casefold, theirs))
        return 2 * sum(value.casefold() in known for value in column.values) > len(column.values)

    def _having(self, *roles: Role) -> _Group:
        return [column for column in self.free if column.role in roles]

    def _take(self, columns: _Group) -> _Group:
        self.free = [column for column in self.free if column not in columns]
        return columns

    def _named(self, usual: Collection[str], *preferred: Collection[Role]) -> _Group:
        """By the most preferred roles that any has. If the problem is known, a name is enough."""
        named = [column for column in self.free if column.key in usual]
        groups = ([c for c in named if c.values and c.role in roles] for roles in preferred)
        return next(filter(None, groups), [] if self.automatic else named)

    def _named_texts(self, usual: Sequence[str]) -> _Group:
        repeated = (Role.CATEGORY, Role.CONSTANT)
        return self._named(usual[:1], set(Role)) or self._named(usual, _TEXTUAL, repeated)

    def _one_named(self, usual: Sequence[str], flag: str) -> _Group:
        if len(columns := self._named_texts(usual)) > 1:
            raise self._ambiguous("where the text is", flag, columns)
        return self._take(columns)

    def _target(self, *, has_text: bool, is_pair: bool) -> _Group:
        if self._kind.by_topic and (of_topics := self._aspects()):
            return of_topics
        marks = self._having(Role.MARK)
        usable = (
            self._having(Role.NUMBER, Role.MARK)
            if self._kind.numeric
            else self._having(*_PREDICTABLE)
        )
        may_be_wide = self._kind.several or (self.automatic and not self._kind.numeric)
        if not (may_be_wide and (len(marks) > 2 or len(marks) == len(usable) == 2)):
            marks = []  # They are no column for each label.
        tiers = self._named_targets(marks, is_pair=is_pair)
        # Nothing says that a stray column of a test file is its target, unless none has a name.
        may_guess = not (self.answer_optional and self.table.has_header)
        if marks and may_guess and (not any(tiers) or (self.automatic and self._kind.several)):
            return marks
        if may_guess and not any(tiers):
            if not (has_text or self._named_texts(names.TEXT) or self._having(*_TEXTUAL)):
                longest = max(usable, key=lambda column: column.words, default=None)
                usable = [c for c in usable if c is not longest]  # Repeated texts look like labels.
            is_like_stsb = not self.table.has_header and len(self._prose()) == 2
            tiers = [
                [c for c in usable if names.LABEL_WORDS.intersection(c.name_words[-1:])],
                [c for c in usable if names.LABEL_WORDS.intersection(c.name_words[:1])],
                [c for c in usable if is_like_stsb and c.has_fractions],
                [c for c in usable if c.key not in (*names.TEXT, *names.ANSWER) or c.words < 3],
            ]
        candidates = next(filter(None, tiers), [])
        if len(candidates) > 1 and (self.table.has_header or not self.answer_optional):
            raise self._ambiguous("what to predict", "label_column", candidates)
        return candidates if len(candidates) == 1 else []

    def _aspects(self) -> _Group:
        """A column of pairs, a topic's and a sentiment's, or columns that share their values."""
        free = [column for column in self.free if column.key not in names.TEXT and column.values]
        pairs = [
            column
            for column in free
            if column.role is not Role.DATE and aspects.has_only_pairs(column.values)
        ]
        topic, sentiment = ([c for c in free if c.key in own] for own in names.OF_ASPECTS)
        if len(pairs) == 1 or len(topic) == len(sentiment) == 1:
            return pairs if len(pairs) == 1 else topic + sentiment
        words = {
            column: {value.casefold() for value in column.values}
            for column in self._having(Role.CATEGORY, Role.CONSTANT, Role.NAME, Role.NUMBER)
            if column.role is not Role.NUMBER or {*column.values} <= {"-1", "0", "1"}
        }
        counts = collections.Counter(value for own in words.values() for value in own)
        shared = {value for value, count in counts.items() if count > 1}
        usual = {value for value in shared - {"-"} if aspects.has_sentiments([value])}
        known = {name_key(aspects.pair_of(label)[0]) for label in self.labels} - {*names.TEXT}

        def is_topic(own: set[str]) -> bool:
            """Beside usual sentiments, columns that share only a yes or a no are none."""
            return bool(own & usual) if usual else 2 * len(own & shared) > len(own)

        return [c for c in self.free if c.key in known or is_topic(words.get(c, set()))]

    def _named_targets(self, marks: _Group, *, is_pair: bool) -> list[_Group]:
        """The columns with a target's name, the surest first. One of `marks` may be "topic"."""

        def named(*usual: str) -> _Group:
            return self._named(usual, set(Role) - {Role.PROSE})

        sets = () if self._kind.exclusive and not self.automatic else names.LABEL_SET
        sure = [[c for c in self.free if c.key == "label"], named("labels", "target", "y")]
        labels = [column for column in named(*names.LABEL, *sets) if column not in marks]
        scores = named(*names.SCORE)
        if self._kind.numeric:
            return [named("score"), scores, *sure, [c for c in labels if are_numbers(c.values)]]
        if self.kind is Question:
            return [*sure, scores if is_pair else [], labels + scores]
        return [*sure, labels, named("score"), scores]

    def _prose(self) -> _Group:
        """The columns that look like a text, without those that are sparse or far shorter."""
        columns = self._having(Role.PROSE)
        if self.automatic:
            columns = columns or self._having(Role.NAME) or self._having(Role.CATEGORY)
        columns = columns or [c for c in self._having(Role.CATEGORY) if c.words >= 3]
        longest = max((column.words for column in columns), default=0)
        columns = [column for column in columns if column.words >= min(4, longest / 2)]
        return [column for column in columns if column.filled > 0.5] or columns

    def _remaining(self, count: int) -> _Group:
        """What a model reads for lack of prose. Dates or numbers must not pass for a lost text."""
        if self.automatic or len(self.table.columns) == 1:
            return [] if self.automatic else self.free
        left = [c for c in self.free if c.role is not Role.EMPTY and c.key not in names.ID]
        left = [c for c in left if not (c.role is Role.ID and are_numbers(c.values))]
        varied = [c for c in left if c.role not in (*_PREDICTABLE, Role.CONSTANT)]
        left = varied if len(varied) >= count else left
        for column in left if len(left) == count else ():
            if column.role is Role.DATE or are_numbers(column.values):
                held = "dates" if column.role is Role.DATE else "numbers"
                held = f"column {column.position + 1} holds {held}"
                raise unclear(
                    self.table, f"cannot tell where the text is: {held}. Pass --text_column"
                )
            if column.role is Role.ID:  # A model may well be for addresses or product codes.
                _log.warning("%s is read as the text, but looks like ids", column.title)
        return left

    def _texts(self, pair: _Group, target: _Group) -> tuple[_Group, _Group]:
        """One text, or two if the problem is open and the columns say so."""
        named = self._named_texts(names.TEXT)
        candidates = named or self._prose() or self._remaining(1)
        may_pair = self.may_pair and not pair
        if self.automatic and not pair:
            questions = [column for column in self.free if column.key in names.QUESTION]
            answers = self._named(names.ANSWER, _TEXTUAL)
            is_grade = len(target) == 1 and target[0].role in (Role.MARK, Role.NUMBER)
            if may_pair and is_grade and len(questions) == len(answers) == 1:
                return self._take(questions), self._take(answers)
            titles = self._named(names.TITLE, _TEXTUAL)
            bodies = [column for column in candidates if column not in titles]
            if len(titles) == len(bodies) == 1:
                return self._take(titles + bodies), []
            lengths = [column.words for column in candidates]
            if may_pair and not named and len(lengths) == 2 and max(lengths) < 1.3 * min(lengths):
                return self._take(candidates[:1]), self._take(candidates[1:])
        if len(candidates) != 1:
            raise self._ambiguous("where the text is", "text_column", candidates, may_pair=may_pair)
        return self._take(candidates), pair

    def _two_texts(self, text: _Group) -> tuple[_Group, _Group]:
        if self.automatic:
            text = text or self._take(self._named_texts(names.QUESTION)[:1])
        else:
            text = text or self._one_named(names.TEXT, "text_column")
        count = 1 if text else 2
        repeated = [c for c in self._having(Role.CATEGORY) if c.words >= 3 or c.key in names.ANSWER]
        texts = [column for column in self.free if column.role in _TEXTUAL or column in repeated]
        if self.automatic and (not self.may_pair or len(texts) < count):
            raise self._no_target() if self.kind is Question else self._no_pair()
        options = [self._named_texts(names.ANSWER) if self.automatic else [], self._prose(), texts]
        chosen = next((own for own in options if len(own) == count), [])
        if text and self.kind is None and self.table.has_header:  # An id or a label is no text.
            chosen = chosen or [c for c in self._having(Role.CONSTANT) if c.words >= 3]
            chosen = [column for column in chosen if column.key not in names.LABEL[:4]]
        else:
            chosen = chosen or self._remaining(count)
        if len(chosen) != count and len(texts) > count:
            raise self._ambiguous("which two to pair", "text_column", text + texts, may_pair=True)
        if len(chosen) != count:
            raise self._no_pair()
        *first, second = self._take(chosen)
        return text or first, [second]

    def _no_pair(self) -> SpebertError:
        problem = "this needs two texts a row. Pass --text_column and --text_pair_column"
        advice = [] if self.kind else [ONE_TEXT_ADVICE]
        return unclear(self.table, problem, [*samples(self.free), *advice])

    def _no_target(self) -> SpebertError:
        problem = "it has no column of labels or numbers. Add one, or pass --label_column"
        if asked := ",".join(names.machines_questions(self.table.columns)):
            problem += f"={shlex.quote(asked)} for the machine's answers"
        return unclear(self.table, problem, samples(self.free))

    def _ambiguous(
        self, question: str, flag: str, candidates: _Group, *, may_pair: bool = False
    ) -> SpebertError:
        if flag == "label_column" and self.automatic and not _are_marks(candidates):
            further = [column for column in self._like_answers() if column not in candidates]
            candidates = [*candidates, *further[:_MOST_FURTHER]]
        lines = list(choices(self.table, flag, candidates, self.command, may_pair=may_pair))
        return unclear(
            self.table, f"cannot tell {question}. Pass --{flag}", lines or samples(self.free)
        )


def unclear(table: Table, problem: str, details: Sequence[str] = ()) -> SpebertError:
    listing = some((f"{i} {name!r}" for i, name in enumerate(table.columns, 1)), 30)
    first = f"{table.name}: {problem}. Read as {table.description}, its columns are {listing}."
    return SpebertError("\n  ".join([first, *details]))


def samples(columns: Sequence[Profile]) -> list[str]:
    """A line for each column, with what it holds and a few of its values."""
    lines = []
    for column in columns[:_MOST_SHOWN]:
        values = ", ".join(excerpt(value, 30) for value in list(dict.fromkeys(column.values))[:3])
        lines.append(f"{column.title} ({column.role}): {values}")
    return lines


def choices(
    table: Table, flag: str, candidates: Sequence[Profile], command: str, *, may_pair: bool
) -> Iterator[str]:
    """Each candidate for `flag`, and each way to combine them, after `command`."""
    names = [_reference(table, column) for column in candidates]

    def line(**flags: str) -> str:
        return "  " + " ".join([command, *_spelled(flags)]).strip()

    for sample, name in zip(samples(candidates), names, strict=False):
        yield from (sample, line(**{flag: name}))
    if flag == "text_column" and len(names) > 1:
        yield from ("Joined into one text:", line(text_column=",".join(names)))
    if flag == "label_column" and command:
        are_marks = _are_marks(candidates)
        how = "as several labels a row" if are_marks else "each as a question of its own"
        yield from (f"All of them, {how}:", line(label_column=",".join(names)))
        if any(aspects.has_sentiments(column.values) for column in candidates):
            yield from ("As topics with their sentiments:", line(problem_type="aspects"))
    if may_pair and len(names) > 1:
        yield from (
            "The first two as a pair:",
            line(text_column=names[0], text_pair_column=names[1]),
        )


def _are_marks(columns: Sequence[Profile]) -> bool:
    return all(column.role is Role.MARK for column in columns)


def train_command(settings: TableSettings) -> str:
    given = {
        option.name: str(getattr(settings, option.name))
        for option in settings.options()
        if getattr(settings, option.name) != option.default
    }
    return " ".join(
        ["spebert train", shlex.quote(given.pop("train_file", "FILE")), *_spelled(given)]
    )


def _spelled(flags: dict[str, str]) -> list[str]:
    return [f"--{name}={shlex.quote(value)}" for name, value in flags.items()]


def _reference(table: Table, column: Profile) -> str:
    """What a flag calls a column by."""
    is_plain = column.name.isprintable() and "," not in column.name and column.key != "none"
    is_unique = column.name and table.columns.count(column.name) == 1
    return column.name if is_plain and is_unique else str(column.position + 1)
