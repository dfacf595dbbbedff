"""Opens a page on which to label a file, with a model that suggests labels and says when to stop.

With --model_dir, the page walks through that run's suspect labels instead.
"""

import shlex

from spebert_tf.apps.labelling.settings import LabelSettings
from spebert_tf.core.errors import SpebertError

ARGUMENTS = "FILE"


def run(flags: LabelSettings, files: list[str]) -> None:
    if len(files) > 1:
        raise SpebertError("Give one file. Labels go in one flag, as --labels='refund,late order'.")
    from spebert_tf.apps.labelling.api import label

    folder = label(files[0] if files else None, flags)
    print("\nStopped. The same command goes on from here.")
    if not flags.model_dir:
        print(f"To train a model on these labels: spebert train {shlex.quote(str(folder))}")
