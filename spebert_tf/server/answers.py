"""Predictions and vectors as the bodies of answers."""

import base64
from typing import Any

import numpy as np
import orjson
from fastapi import Response

from spebert_tf.inference.answers import Prediction


def scored_labels(prediction: Prediction, task: str) -> list[dict[str, Any]]:
    """A threshold can make a label the prediction though another is likelier; it still leads."""
    chosen = prediction.labels or (prediction.label,)
    ranked = sorted(prediction.probabilities.items(), key=lambda x: (x[0] not in chosen, -x[1]))
    if prediction.label is not None and prediction.label not in prediction.probabilities:
        ranked.insert(0, (prediction.label, 1 - (prediction.familiarity or 0)))  # It fits none.
    entries: list[dict[str, Any]] = [
        {"label": label, "score": score}
        for label, score in ranked or [(task, prediction.score or 0.0)]
    ]
    if prediction.labels is not None:
        entries = [entry | {"predicted": entry["label"] in chosen} for entry in entries]
    if prediction.blank:
        entries[0]["blank"] = True
    for field in ("accepted", "accepted_labels", "familiarity", "flagged"):
        if (value := getattr(prediction, field)) is not None:
            entries[0][field] = value
    for field in ("evidence", "nearest"):
        if (value := getattr(prediction, field)) is not None:
            entries[0][field] = [each.to_json() for each in value]
    if prediction.interval is not None:
        entries[0]["low"], entries[0]["high"] = prediction.interval
    return entries


def openai_list(vectors: np.ndarray, *, as_base64: bool, model: str, tokens: int) -> dict[str, Any]:
    rows: Any = vectors
    if as_base64:
        rows = [base64.b64encode(vector.astype("<f4").tobytes()).decode() for vector in vectors]
    data = [{"object": "embedding", "index": i, "embedding": row} for i, row in enumerate(rows)]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "data": data, "model": model, "usage": usage}


def json_response(content: object) -> Response:
    """orjson writes an array of floats many times as fast as FastAPI's own path."""
    body = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, media_type="application/json")
