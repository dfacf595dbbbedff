"""`spebert_tf.label`: serves the labelling page."""

import contextlib
import os
import re
import socket
import threading
import webbrowser
from collections.abc import Iterator
from pathlib import Path

import uvicorn

from spebert_tf.apps.labelling.guard import Guard
from spebert_tf.apps.labelling.opening import open_session
from spebert_tf.apps.labelling.routes import make_app
from spebert_tf.apps.labelling.session import Session
from spebert_tf.apps.labelling.settings import USUAL_PORT, LabelSettings
from spebert_tf.apps.server import listening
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
    with serving(file, settings) as (url, session):
        print(f"The labelling page is at {url}", flush=True)
        print("Every label is saved at once. Ctrl-C stops.", flush=True)
        if settings.open_browser:  # A browser in the terminal would not return.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                threading.Event().wait(1)  # On Windows, Ctrl-C does not end an endless wait.
        return session.project.store.folder


@contextlib.contextmanager
def serving(
    file: str | os.PathLike[str] | None, settings: LabelSettings
) -> Iterator[tuple[str, Session]]:
    """Serves from a thread, since a notebook's own has an event loop already. Yields the URL."""
    api_key = listening.chosen_key(settings.api_key)
    with _listen(settings) as listener:
        is_local = listening.is_loopback(listener)
        if not is_local and not api_key:
            raise SpebertError(
                f"--host={settings.host} lets others read the texts, so it needs a key. Set "
                "SPEBERT_API_KEY, or pass --api_key."
            )
        guard = Guard(
            local_address=listener.getsockname()[0] if is_local else None, api_key=api_key
        )
        with open_session(os.path.expanduser(file) if file else None, settings) as session:
            session.learner.wait(2)  # For the first suggestions.
            config = uvicorn.Config(
                make_app(session, guard),
                log_config=None,
                access_log=False,  # A URL can hold a text.
                lifespan="off",
                ws="none",
                timeout_keep_alive=600,
                timeout_graceful_shutdown=5,
            )
            server = uvicorn.Server(config)
            thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
            url = re.sub(r"//(0\.0\.0\.0|\[::\])", "//localhost", listening.url_of(listener))
            thread.start()
            try:
                yield url, session
            finally:
                server.should_exit = True
                thread.join()


def _listen(settings: LabelSettings) -> socket.socket:
    if settings.port is None:
        with contextlib.suppress(SpebertError):
            return listening.listen(settings.host, USUAL_PORT)
    return listening.listen(settings.host, settings.port or 0)
