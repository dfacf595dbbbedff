"""What an export says about itself: its origin, and its costs."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from spebert_tf import __version__
from spebert_tf.core.errors import SpebertError
from spebert_tf.inference.export import costs
from spebert_tf.inference.export.card import run_of
from spebert_tf.inference.loading import predictor_for
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.runs.config import installed_versions

_log = logging.getLogger(__name__)
_LIBRARIES = ("tensorflow", "tensorflow-text", "onnx", "onnxruntime", "tokenizers")


@dataclasses.dataclass(frozen=True)
class Origin:
    source: str | None = None  # A folder or a hub name.
    eval_file: str | None = None

    @property
    def run(self) -> Path | None:
        return run_of(self.source)


def description(
    model: StoredModel, head: HeadSpec, origin: Origin, stages: Mapping[str, Predictor]
) -> dict[str, Any]:
    """`stages` are the model under its built-in tagger, then any form of it that loses more."""
    heads: Sequence[HeadSpec] = []
    if len(stages) > 1 or model.spec.needs_parts:
        asked = model.spec.heads if model.spec.together else [head]
        heads = costs.answered_by(origin.eval_file, asked)
    return {
        "source": origin.source,
        "source_fingerprint": next(iter(stages.values())).fingerprint,
        "default_head": head.name,
        "max_seq_length": model.spec.max_seq_length,
        "versions": {
            "spebert_tf": __version__,
            **installed_versions(_LIBRARIES),
        },
        "costs": [
            cost | ({"question": own.name} if model.spec.together else {})
            for own in heads
            for cost in _costs(model, own, origin, stages)
        ],
    }


def _costs(
    model: StoredModel, head: HeadSpec, origin: Origin, stages: Mapping[str, Predictor]
) -> list[dict[str, Any]]:
    try:
        rows = costs.find_rows(origin.run, head, origin.eval_file)
    except SpebertError as error:
        if origin.eval_file:
            raise
        _log.warning("What this export costs was not measured; give --eval_file. %s", error)
        return []
    _log.info("Measuring what the export costs, on %s", rows.source)
    with contextlib.ExitStack() as stack:
        if model.spec.needs_parts:
            try:
                stages = {"parser": stack.enter_context(predictor_for(model, "auto")), **stages}
            except SpebertError as error:
                _log.warning("What the built-in tagger costs was not measured. %s", error)
        return costs.measure(stages, head, rows)
