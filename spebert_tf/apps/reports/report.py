"""`report.html`: what a run, or `evaluate`, found out about a model."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from spebert_tf.apps.reports import errors, pages, sections
from spebert_tf.apps.reports.charts import Chart
from spebert_tf.apps.reports.sections import Listing, Section
from spebert_tf.apps.reports.verdict import Step, verdict
from spebert_tf.core import files
from spebert_tf.core.errors import shortened
from spebert_tf.data.examples import Example
from spebert_tf.data.questions.base import gain
from spebert_tf.trust import assessment
from spebert_tf.trust.assessment import Assessment
from spebert_tf.trust.machine import MachineReport
from spebert_tf.trust.suspects import Suspect

_SHOWN = 25
_FOR_A_MACHINE = Step(
    "Train a small model on its answers and people's labels, and see which to deploy.",
    "spebert train FILE",
)
_OF_FROZEN = (
    " The curve is that of a quicker model, with no fine-tuning, which may end below this one and "
    "level off sooner."
)


@dataclasses.dataclass(frozen=True)
class Report:
    """The details are those of the first assessment, so that no fix is prompted by test rows."""

    name: str
    assessments: Sequence[Assessment]
    notes: Sequence[str] = ()
    candidates: Mapping[str, tuple[float, bool]] | None = None  # The score, and whether chosen.
    curve: Mapping[int, float] | None = None  # By the number of training rows.
    suspects: list[Suspect] | None = None
    conflicts: Sequence[Sequence[Example]] = ()
    shared: Sequence[tuple[Example, Example]] = ()
    reasons: Mapping[int, errors.Reasons] = dataclasses.field(default_factory=dict)
    encoder: Section | None = None  # Why this one, if the rows chose it.
    frozen: bool = False  # The encoder was not fine-tuned.
    asked_frozen: bool = False  # That was the user's wish.
    machine: MachineReport | None = None
    # Its reader may have pressed the page's button. A project does not know its texts' rows, and
    # the page has its own figures on what can be trusted.
    of_project: bool = False
    of_machine: bool = False  # It is about a column of answers, which have no probabilities.

    def write(self, path: Path) -> None:
        write_reports(path, [self])

    def part(self) -> dict[str, object]:
        """What the page shows of it."""
        first = self.assessments[0]
        judged = verdict(
            first,
            more_rows_pay=self._more_rows_pay(),
            suspects=len(self.suspects or ()),
            conflicts=len(self.conflicts),
            frozen=self.asked_frozen,
            on_page=self.of_project,
        )
        if "label --model_dir" in judged.step.command:
            judged = judged._replace(step=judged.step._replace(command=self._review_command()))
        return {
            "question": first.question.name,
            "parent": first.rows.head.parent,
            "headline": assessment.headline(first.scores),
            "verdict": judged._replace(step=_FOR_A_MACHINE) if self.of_machine else judged,
            "cautions": [*assessment.cautions(first.scores), *self.notes],
            "sections": [section for section in self._sections() if section],
        }

    def _sections(self) -> list[Section | None]:
        first = self.assessments[0]
        if self.of_machine:
            by_label = sections.confusion, sections.by_class, sections.confused
            made = [make(first) for make in by_label if first.question.labels]
            return [sections.scores(self.assessments), *made, errors.section(first, {})]
        if self.of_project:
            about = [sections.by_class(first), sections.confused(first)]
            own = [
                sections.confusion(first),
                self._learning_curve(),
                sections.scores(self.assessments),
            ]
            numbered = errors.section(first, self.reasons, numbered=False), self._suspects()
            return [*self._machine(), *own, *about, *numbered, self.encoder]
        if first.scores.get("is_agreement"):  # The other sections speak of right and wrong.
            return [
                *self._machine(),
                sections.scores(self.assessments),
                self.encoder,
                self._candidates(),
            ]
        return [
            *self._machine(),
            sections.confusion(first),
            self._learning_curve(),
            sections.scores(self.assessments),
            sections.accepted(self.assessments),
            *sections.about_answers(first),
            errors.section(first, self.reasons),
            self._suspects(),
            self._repeats(),
            self._shared(),
            self.encoder,
            self._candidates(),
        ]

    def _machine(self) -> list[Section]:
        if not self.machine:
            return []
        score, routes, confusions = self.machine
        errors = Section(
            "Where the machine errs",
            f"By people's labels, it has {score}.",
            table=Listing(("people's label", "the machine's", "rows"), confusions[:10]),
        )
        if not routes:
            return [errors]
        rows = [(r.name, r.accuracy, f"{r.calls:.0%}", "advised" * r.is_advised) for r in routes]
        text = (
            f"{next(route for route in routes if route.is_advised).advice}. It is the cheapest "
            "that is within a point, or a standard error, of the best. `spebert ask` takes the "
            "output of `spebert predict --min_precision`, and can ask only about the rest."
        )
        header = ("what answers", "accuracy", "calls to the LLM", "")
        return [Section("Which to deploy", text, table=Listing(header, rows)), errors]

    def _review_command(self) -> str:
        question = (self.assessments[0].rows.head.file_layout or {}).get("question")
        flag = f" --label_column={shlex.quote(question)}" if question else ""
        return f"spebert label --model_dir=RUN{flag}"

    def _suspects(self) -> Section | None:
        if self.suspects is None:
            return None
        how = "Find them under Rows, and correct them."
        if not self.of_project:
            how = (
                f"suspect_labels.csv lists them, and `{self._review_command()}` takes you "
                "through them."
            )
        first = int(self.of_project)
        return Section(
            "Suspect labels",
            f"A model that had not seen them has strong evidence against {len(self.suspects):,} "
            f"training labels. {how}",
            table=Listing(Suspect._fields[first:], [row[first:] for row in self.suspects[:_SHOWN]]),
        )

    def _repeats(self) -> Section | None:
        if not self.conflicts:
            return None
        rows = [
            (
                " / ".join(group[0].texts),
                "; ".join(f"row {e.id}: {sections.cell(e.answer)}" for e in group[:8]),
            )
            for group in self.conflicts[:_SHOWN]
        ]
        text = f"{len(self.conflicts):,} texts repeat with different labels."
        return Section("Conflicting repeats", text, table=Listing(("text", "labels"), rows))

    def _shared(self) -> Section | None:
        if not self.shared:
            return None
        rows = [
            (test.id, " / ".join(test.texts), train.id, " / ".join(train.texts))
            for test, train in self.shared[:_SHOWN]
        ]
        return Section(
            "Shared with the test file",
            f"{len(self.shared):,} test rows have a training row's words, or all but one. They are "
            "scored, unlike exact copies, so check that they are new texts.",
            table=Listing(("test row", "text", "training row", "text"), rows),
        )

    def _more_rows_pay(self) -> bool:
        """Whether the learning curve still rises. Without one, nothing says that it does not."""
        if not self.curve or len(self.curve) < 2:
            return True
        *_, before, last = (gain(self.assessments[0].metric, s) for s in self.curve.values())
        return bool(last - before > 0.015 * max(abs(last), 1e-9))

    def _learning_curve(self) -> Section | None:
        if not self.curve or len(self.curve) < 2:
            return None
        first = self.assessments[0]
        title = assessment.title_of(first.scores, first.metric)
        *_, before, last = self.curve.values()
        answer = (
            "More labelled rows would probably pay."
            if self._more_rows_pay()
            else "More rows of the same kind may pay little; better labels may pay more."
        )
        return Section(
            "Would more labelling pay?",
            f"{answer} The last doubling of the rows took {title} from {before:.3f} to "
            f"{last:.3f}." + ("" if self.frozen else _OF_FROZEN),
            chart=Chart("training rows", title, list(self.curve.items())),
        )

    def _candidates(self) -> Section | None:
        if not self.candidates:
            return None
        first = self.assessments[0]
        rows = [(name, s, "chosen" if own else "") for name, (s, own) in self.candidates.items()]
        return Section(
            "Models tried",
            "The choice goes by the held-out loss, unless --metric names a score. A mean of "
            "encoders has seen every row, so it shows the score that they have one by one.",
            table=Listing(("model", assessment.title_of(first.scores, first.metric), ""), rows),
        )


def write_reports(path: Path, reports: Sequence[Report]) -> None:
    """One page, with a part for each of a model's questions."""
    page = pages.render(
        Path(__file__).parent / "templates" / "report.html.jinja",
        name=reports[0].name,
        parts=[report.part() for report in reports],
        cell=sections.cell,
        shortened=shortened,
    )
    files.write_text(path, page)
