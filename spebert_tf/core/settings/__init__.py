"""One frozen dataclass for each command, and the values that released runs assumed."""

from spebert_tf import __getattr__  # noqa: F401 - The first release's pickles find settings here.
