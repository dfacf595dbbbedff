"""The page's files and its routes, which docs/reference/labelling-routes.md lists."""

import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import AfterValidator, StrictInt, StringConstraints
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse

from spebert_tf.apps import reports
from spebert_tf.apps.hosting import Guard, refusal
from spebert_tf.apps.labelling import downloads
from spebert_tf.apps.labelling.browsing import State
from spebert_tf.apps.labelling.session import Json, Session
from spebert_tf.core.errors import SpebertError
from spebert_tf.data.tables.cells import clean_text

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
_WAIT_SECONDS = 5.0

# Each of these is one key of a request's JSON object.
Text = Annotated[
    str, StringConstraints(max_length=1000), AfterValidator(clean_text), Body(embed=True)
]
Number = Annotated[StrictInt, Body(embed=True)]
Switch = Annotated[bool, Body(embed=True)]
Ending = Literal["csv", "tsv", "xlsx", "jsonl", "parquet"]


def make_app(session: Session, guard: Guard) -> FastAPI:
    app = FastAPI(openapi_url=None)
    for routes in (_questions, _label_list, _browsing, _finishing):
        app.include_router(routes(session, APIRouter()), prefix="/api")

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
    is_the_systems = isinstance(error, OSError) or error.__cause__ is not None
    return refusal(500 if is_the_systems else 422, str(error))


def _questions(session: Session, api: APIRouter) -> APIRouter:
    @api.get("/next")
    def next_text(tab: str | None = None, random: bool = False) -> Json:
        return session.next(tab, only_random=random)

    @api.get("/evidence")
    def evidence(row: int) -> Json:
        return session.evidence(row)

    @api.post("/labels")
    def label(
        labels: Annotated[list[str], Body()],
        row: Annotated[StrictInt | None, Body()] = None,
        rows: Annotated[list[StrictInt] | None, Body()] = None,
    ) -> Json:
        if (row is None) == (not rows):
            raise SpebertError("Give `row`, or a list of `rows`.")
        return session.label(rows or [row or 0], labels)

    @api.post("/skip")
    def skip(row: Number) -> Json:
        return session.label([row], None)

    @api.post("/undo")
    def undo(action: Number = 0, tab: Text = "") -> Json:
        return session.undo(action, tab)

    @api.post("/release")
    def release(tab: Text) -> None:
        with session.project.lock:
            session.questions.release(tab)

    @api.get("/status")
    def status(tab: str | None = None) -> Json:
        """The page asks again soon. A script gets figures that include its last label."""
        with session.project.lock:
            if tab:
                session.questions.renew(tab)
            else:
                session.learner.wait(_WAIT_SECONDS)
            return session.status()

    return api


def _label_list(session: Session, api: APIRouter) -> APIRouter:
    project = session.project

    @api.post("/label_list/add")
    def add(name: Text, description: Text = "") -> Json:
        with project.changing():
            return {"name": project.labels.add(name, description).name}

    @api.post("/label_list/edit")
    def edit(name: Text, new_name: Text, description: Text = "") -> None:
        with project.changing():
            project.labels.edit(project.labels.named(name), new_name, description)

    @api.post("/label_list/merge")
    def merge(name: Text, into: Text) -> None:
        with project.changing():
            project.labels.merge(project.labels.named(name), project.labels.named(into))

    @api.post("/label_list/delete")
    def delete(name: Text) -> None:
        with project.changing():
            project.labels.delete(project.labels.named(name))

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
    def listed(text: int) -> Json:
        row = session.describe(text)
        if len(row["text"]) > _CHARACTERS_LISTED:
            row["text"] = row["text"][:_CHARACTERS_LISTED].rsplit(" ", 1)[0] + " …"
        return row

    @api.get("/rows")
    def rows(
        query: Annotated[str, Query(max_length=1000)] = "",
        by: Literal["words", "meaning"] = "words",
        label: str = "",
        state: State = "",
        start: Annotated[int, Query(ge=0)] = 0,
    ) -> Json:
        session.learner.wait(0.5)
        found = session.browser.find(
            query.strip(), by_meaning=by == "meaning", label=label, state=state
        )
        guesses, names = session.browser.shown_guesses(), session.project.labels.names
        page = [
            listed(text)
            | {"guess": None if (guess := guesses[text]) is None else names(guess)}
            | {"reserved": bool(session.project.order.is_reserved[text])}
            for text in found[start : start + _ROWS_A_PAGE]
        ]
        return {"total": len(found), "rows": page}

    @api.get("/groups")
    def groups() -> list[Json]:
        return [
            {"share": share, "phrases": phrases, "rows": list(map(listed, texts))}
            for share, phrases, texts in session.browser.groups()
        ]

    return api


def _finishing(session: Session, api: APIRouter) -> APIRouter:
    project = session.project

    def download(kind: str, ending: str, write: Any, *arguments: object) -> Response:
        folder = tempfile.TemporaryDirectory()
        path = Path(folder.name, f"{Path(project.settings['file']).stem}.{kind}.{ending}")
        write(path, project, *arguments)
        media_type = "text/csv" if ending == "csv" else "application/octet-stream"
        tidy = BackgroundTask(folder.cleanup)
        return FileResponse(path, filename=path.name, media_type=media_type, background=tidy)

    @api.get("/export.{ending}")
    def export(ending: Ending) -> Response:
        session.learner.wait(_WAIT_SECONDS, for_embedding=True)
        return download("labelled", ending, downloads.write_labelled, session.browser.guesses())

    @api.get("/corrected.{ending}")
    def corrected(ending: Ending) -> Response:
        if not project.corpus.columns.targets:
            raise SpebertError("The file has no column of labels to correct. Use /api/export.csv.")
        return download("corrected", ending, downloads.write_corrected, session.given)

    @api.get("/training")
    def training() -> Json:
        return session.training.status()

    @api.post("/training/start")
    def start(fine_tune: Switch = True) -> None:
        session.training.start(fine_tune=fine_tune)

    @api.post("/training/stop")
    def stop() -> None:
        session.training.stop()

    @api.get("/training/report")
    def report() -> Response:
        if not session.training.report.is_file():
            raise HTTPException(404, "No model has been trained here yet.")
        headers = {"Content-Security-Policy": _REPORT_POLICY}
        return Response(session.training.report.read_bytes(), 200, headers, "text/html")

    return api
