"""Fetches an encoder's files from the Hugging Face hub into the cache."""

import logging
import re
from pathlib import Path

from spebert_tf.core import cache, files
from spebert_tf.core.errors import SpebertError, suggestion
from spebert_tf.hub.presets import PRESETS

_log = logging.getLogger(__name__)


def hub_folder(hub_name: str) -> Path:
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", hub_name):
        raise SpebertError(
            f"--bert_model={hub_name} is not a preset ({', '.join(PRESETS)}), a hub name or a "
            "folder that exists."
        )
    return cache.home() / "encoders" / hub_name.replace("/", "--")


def fetch(hub_name: str, file_name: str, *, required: bool = True) -> Path | None:
    """Returns a file of a hub model, and goes to the network only if the cache lacks it."""
    folder = hub_folder(hub_name)
    path = folder / file_name
    if path.is_file():
        return path
    import huggingface_hub  # Slow to import, and needless once the cache is filled.

    if file_name.endswith(".safetensors"):
        _log.info("Fetching the weights of %s", hub_name)
    try:
        with cache.building(folder):
            huggingface_hub.hf_hub_download(hub_name, file_name, local_dir=folder)
    except SpebertError:
        raise
    except Exception as error:  # The hub's errors share no base class with its HTTP library's.
        if isinstance(error, OSError) and error.errno and error.filename:
            raise files.write_error(path, error) from error
        if not required:
            return None
        reason = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise SpebertError(
            f"Cannot fetch {file_name} of {hub_name} from the Hugging Face hub: {reason}."
            f"{suggestion(hub_name, PRESETS, '--bert_model=')} Check the name and the network, or "
            "give --bert_model a folder with config.json, vocab.txt and model.safetensors."
        ) from error
    return path
