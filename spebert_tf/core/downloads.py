"""Downloads one file."""

from pathlib import Path

from spebert_tf.core.errors import require


class DownloadError(Exception):
    """The message is the reason. The caller knows the remedy."""


def download(url: str, path: Path, stall_seconds: float) -> None:
    require("pooch", "Downloading")
    import pooch
    import requests

    try:
        pooch.HTTPDownloader(timeout=stall_seconds)(url, str(path), None)
    except requests.RequestException as error:
        status = getattr(error.response, "status_code", None)
        reason = f"HTTP {status}" if status else "the connection failed, broke off or stalled"
        raise DownloadError(reason) from error
