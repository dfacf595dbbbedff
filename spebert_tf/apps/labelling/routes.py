"""The page's files and its routes, which docs/reference/labelling-routes.md lists."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Body, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import AfterValidator, BaseModel, Field, StrictInt, StringConstraints
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse

from spebert_tf.apps import reports
from spebert_tf.apps.hosting import Guard, refusal
from spebert_tf.apps.labelling import browsing, downloads
from spebert_tf.apps.labelling.corpus import MAX_ROWS
from spebert_tf.apps.labelling.label_list import MAX_LABELS, StaleError
from spebert_tf.apps.labelling.questionnaire import Questionnaire
from spebert_tf.apps.labelling.session import Json, Picked, Session
from spebert_tf.core.errors import SpebertError
from spebert_tf.data.tables.cells import clean_text
from spebert_tf.runs.folder import REPORT_FILE

_FILES = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
_FILES["style.css"] = Path(reports.__file__).with_name("style.css")
# Some systems' own tables of media types are wrong, and a browser then refuses a script.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_REPORT_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_ROWS_A_PAGE = 50
_CHARACTERS_LISTED = 1000
_CHARACTERS_GROUPED = 5000
_WAIT_SECONDS = 5.0

Name = Annotated[str, StringConstraints(max_length=1000), AfterValidator(clean_text)]
# A report of every fault in a long list would take gigabytes.
_MOST_LABELS = Field(max_length=MAX_LABELS, fail_fast=True)
_MOST_ROWS = Field(max_length=MAX_ROWS, fail_fast=True)


class _Label(BaseModel):
    name: Name
    id: StrictInt | None = None

    def picked(self) -> Picked:
        return Picked(self.name, self.id)


# Each of these is one key of a request's JSON object.
Text = Annotated[Name, Body(embed=True)]
State = Annotated[str, Body(embed=True)]  # The `seen` of a text's description.
Seen = Annotated[list[str], _MOST_ROWS, Body(embed=True)]
ShownLabels = Annotated[list[_Label], _MOST_LABELS, Body(embed=True)]
Id = Annotated[StrictInt | None, Body(embed=True)]
Number = Annotated[StrictInt, Body(embed=True)]
Switch = Annotated[bool, Body(embed=True)]
Ending = Literal["csv", "tsv", "xlsx", "jsonl", "parquet"]


def make_app(whole: Questionnaire, guard: Guard) -> FastAPI:
    """Each of several questions has all the routes, under its number from 0."""
    app = FastAPI(openapi_url=None)
    places = {f"/api/questions/{i}": own for i, own in enumerate(whole.sessions) if whole.names[1:]}
    for prefix, session in ({"/api": whole.sessions[0]} | places).items():
        for routes in (_label_list, _browsing):
            app.include_router(routes(session, APIRouter()), prefix=prefix)
        for shared in (_questions, _finishing):
            app.include_router(shared(whole, session, APIRouter()), prefix=prefix)

    @app.get("/")
    @app.get("/static/{name}")
    def page_file(name: str = "index.html") -> Response:
        if name not in _FILES:
            raise HTTPException(404)
        return Response(_FILES[name].read_bytes(), media_type=_TYPES[_FILES[name].suffix])

    for kind in (SpebertError, OSError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refused)
    app.middleware("http")(guard)
    return app


def _refused(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail)
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        field = next((part for part in fault["loc"][1:] if isinstance(part, str)), "The body")
        return refusal(422, f"{field}: {fault['msg']}.")
    if isinstance(error, StaleError):
        return refusal(409, str(error))
    is_the_systems = isinstance(error, OSError) or error.__cause__ is not None
    return refusal(500 if is_the_systems else 422, str(error))


def _questions(whole: Questionnaire, session: Session, api: APIRouter) -> APIRouter:
    @api.get("/next")
    def next_text(tab: str | None = None, random: bool = False, check: bool = False) -> Json:
        return session.next(tab, only_random=random, check=check)

    @api.get("/turn")
    def turn(
        tab: str, random: bool = False, check: bool = False, undone: int | None = None
    ) -> Json:
        return whole.next(tab, only_random=random, check=check, undone=undone)

    @api.get("/evidence")
    def evidence(row: int) -> Json:
        return session.evidence(row)

    @api.post("/labels")
    def label(
        labels: Annotated[list[Name | _Label], _MOST_LABELS, Body()],
        row: Annotated[StrictInt | None, Body()] = None,
        rows: Annotated[Annotated[list[StrictInt], _MOST_ROWS] | None, Body()] = None,
        seen: Annotated[Annotated[list[str], _MOST_ROWS] | None, Body()] = None,
    ) -> Json:
        if not seen and (row is None) == (not rows):
            raise SpebertError("Give `row`, or a list of `rows`.")
        picked = [each if isinstance(each, str) else each.picked() for each in labels]
        return session.label(seen or rows or [row or 0], picked)

    @api.post("/amend")
    def amend(seen: Seen, add: ShownLabels, drop: ShownLabels) -> Json:
        return session.amend(
            seen, add=[each.picked() for each in add], drop=[each.picked() for each in drop]
        )

    @api.post("/clear")
    def clear(seen: Seen) -> Json:
        return session.clear(seen)

    @api.post("/skip")
    def skip(row: Id = None, seen: State = "") -> Json:
        if row is None and not seen:
            raise SpebertError("Give `row`.")
        return session.skip(seen or row or 0)

    @api.post("/undo")
    def undo(action: Number = 0, tab: Text = "", seen: State = "") -> Json:
        return session.undo(action, tab, seen)

    @api.post("/release")
    def release(tab: Text) -> None:
        whole.release(tab)

    @api.get("/status")
    def status(tab: str | None = None) -> Json:
        """The page asks again soon. A script gets figures that include its last label."""
        if tab:
            whole.renew(tab)
        with session.project.lock:
            if not tab:
                session.learner.wait(_WAIT_SECONDS)
            return whole.status(session)

    return api


def _label_list(session: Session, api: APIRouter) -> APIRouter:
    project = session.project

    @api.post("/label_list/add")
    def add(name: Text, description: Text = "") -> Json:
        with project.changing():
            return {"name": project.labels.add(name, description).name}

    @api.post("/label_list/edit")
    def edit(
        name: Text,
        new_name: Text,
        description: Text = "",
        id: Id = None,
        old_description: Annotated[str | None, Body()] = None,
    ) -> None:
        with project.changing():
            entry = project.labels.named(name, id)
            if old_description not in (None, entry.description):
                raise StaleError("Nothing was saved: the description was changed meanwhile.")
            project.labels.edit(entry, new_name, description)

    @api.post("/label_list/merge")
    def merge(name: Text, into: Text, id: Id = None, into_id: Id = None) -> None:
        with project.changing():
            named = project.labels.named
            project.labels.merge(named(name, id), named(into, into_id))

    @api.post("/label_list/delete")
    def delete(name: Text, id: Id = None) -> None:
        with project.changing():
            project.labels.delete(project.labels.named(name, id))

    @api.post("/label_list/restore")
    def restore(id: Number) -> None:
        with project.changing():
            project.labels.restore(id)

    @api.post("/settings")
    def settings(multi_label: Switch) -> None:
        with project.changing():
            project.set_multi_label(multi_label)

    return api


def _browsing(session: Session, api: APIRouter) -> APIRouter:
    project = session.project

    @api.post("/rows")
    def rows(
        shown: Seen,
        query: Text = "",
        by: Annotated[Literal["words", "meaning"], Body()] = "words",
        label: Text = "",
        state: Annotated[browsing.State, Body()] = "",
    ) -> Json:
        """The next texts that match, and are not `shown` yet. What matches changes meanwhile."""
        session.learner.wait(0.5)
        found = session.browser.find(
            query.strip(), by_meaning=by == "meaning", label=label, state=state
        )
        listed = set(map(project.text_of, shown))
        rest = [text for text in found if text not in listed]
        page = session.listed(rest[:_ROWS_A_PAGE], _CHARACTERS_LISTED)
        return {"total": len(found), "rows": page, "more": len(rest) > len(page)}

    @api.post("/texts")
    def texts(seen: Seen) -> list[Json]:
        """What has become of those that are still in the file."""
        found = [text for text in map(project.text_of, seen) if text is not None]
        return session.listed(found, _CHARACTERS_LISTED)

    @api.get("/groups")
    def groups() -> list[Json]:
        return [
            {"share": share, "phrases": phrases, "rows": session.listed(own, _CHARACTERS_GROUPED)}
            for share, phrases, own in session.browser.groups()
        ]

    return api


def _finishing(whole: Questionnaire, session: Session, api: APIRouter) -> APIRouter:
    project = session.project

    def download(kind: str, ending: str, write: Callable[[Path], Path]) -> Response:
        folder = tempfile.TemporaryDirectory()
        path = write(Path(folder.name, f"{Path(project.settings['file']).stem}.{kind}.{ending}"))
        media_type = "text/csv" if ending == "csv" else "application/octet-stream"
        tidy = BackgroundTask(folder.cleanup)
        return FileResponse(path, filename=path.name, media_type=media_type, background=tidy)

    @api.get("/formats")
    def formats() -> Json:
        return downloads.formats(project)

    @api.get("/export.{ending}")
    def export(ending: Ending, guesses: bool | None = None) -> Response:
        each = {  # Another question gets guesses only where they are worth having.
            name: (own.project, own.guesses(guesses if own is session or not guesses else None))
            for name, own in zip(whole.names, whole.sessions, strict=True)
        }
        return download("labelled", ending, lambda to: downloads.write_labelled(to, each))

    @api.get("/corrected.{ending}")
    def corrected(ending: Ending) -> Response:
        if not project.corpus.columns.targets:
            raise SpebertError("The file has no column of labels to correct. Use /api/export.csv.")
        return download(
            "corrected", ending, lambda to: downloads.write_corrected(to, project, session.given)
        )

    @api.get("/training")
    def training() -> Json:
        return whole.training.status(whole.labels_now())

    @api.post("/training/start")
    def start(fine_tune: Switch = True) -> None:
        whole.training.start(whole.labels_now(), fine_tune=fine_tune)

    @api.post("/training/stop")
    def stop() -> None:
        whole.training.stop()

    @api.get("/training/report")
    def report() -> Response:
        folder = whole.training.finished
        if not folder or not (folder / REPORT_FILE).is_file():
            raise HTTPException(404, "No model has been trained here yet.")
        headers = {"Content-Security-Policy": _REPORT_POLICY}
        return Response((folder / REPORT_FILE).read_bytes(), 200, headers, "text/html")

    return api
