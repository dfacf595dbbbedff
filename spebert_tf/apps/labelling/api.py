"""`spebert_tf.label`: serves the labelling page."""

import contextlib
import os
import threading
import webbrowser
from collections.abc import Iterator
from pathlib import Path

from spebert_tf.apps.hosting import Guard, Site
from spebert_tf.apps.labelling.opening import open_questions
from spebert_tf.apps.labelling.routes import make_app
from spebert_tf.apps.labelling.session import Session
from spebert_tf.apps.labelling.settings import USUAL_PORT, LabelSettings
from spebert_tf.core.errors import SpebertError


def label(
    file: str | os.PathLike[str] | None = None, settings: LabelSettings | None = None
) -> Path:
    """Serves the labelling page until it is interrupted, as `spebert label` does.

    Args:
        file: the texts, or a project's folder. A review with `model_dir` needs neither.
        settings: the command's flags.

    Returns:
        The project's folder, which `train` takes as its `train_file`.

    Raises:
        SpebertError: for a fault in the settings, the file or the environment.
    """
    settings = settings or LabelSettings()
    with serving(file, settings) as (guard, session):
        print(f"The labelling page is at {guard.address}", flush=True)
        print("Every label is saved at once. Ctrl-C stops.", flush=True)
        if settings.open_browser:  # A browser in the terminal would not return.
            address = guard.address_for_one_visit()
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                threading.Event().wait(1)  # On Windows, Ctrl-C does not end an endless wait.
        return session.project.store.folder


@contextlib.contextmanager
def serving(
    file: str | os.PathLike[str] | None, settings: LabelSettings
) -> Iterator[tuple[Guard, Session]]:
    """Yields the guard, which has the page's address, and the first question's session."""
    path = os.path.expanduser(file) if file else None
    with _site(settings) as site, open_questions(path, settings) as questions:
        session = questions.sessions[0]
        session.learner.wait(2)  # For the first suggestions.
        guard = Guard(site)
        with site.running(make_app(questions, guard)):
            yield guard, session


def _site(settings: LabelSettings) -> Site:
    if settings.port is None:
        with contextlib.suppress(SpebertError):
            return Site(settings.host, USUAL_PORT, settings.api_key)
    return Site(settings.host, settings.port or 0, settings.api_key)
