"""The bodies of answers and of errors, as text-embeddings-inference and OpenAI give them."""

import base64
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
from fastapi import Response
from starlette.responses import JSONResponse

from spebert_tf.core.errors import SpebertError
from spebert_tf.data.tables.cells import clean_text
from spebert_tf.inference.answers import Prediction
from spebert_tf.text.vocabulary import Vocabulary

OPENAI_ROUTES = ("/v1/embeddings", "/embeddings")
_KINDS = {401: "Unauthorized", 403: "Unauthorized", 429: "Overloaded", 500: "Backend"}
_OPENAI_KINDS = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
MOST_CHARACTERS = 100_000  # In one request. The answer takes hundreds of bytes for each token.


def error_response(path: str, status: int, message: str) -> JSONResponse:
    kind = _KINDS.get(status, "Validation")
    body: dict[str, Any] = {"error": message, "error_type": kind}
    if path in OPENAI_ROUTES:
        # OpenAI's clients read `error`, and those of text-embeddings-inference the other keys.
        openai_kind = _OPENAI_KINDS.get(status, "invalid_request_error")
        error = {"message": message, "type": openai_kind, "param": None, "code": None}
        body = {"error": error, "message": message, "code": status, "type": kind}
    return JSONResponse(body, status, _HEADERS.get(status))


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


def tokenize(vocabulary: Vocabulary, text: str, *, framed: bool) -> list[dict[str, Any]]:
    """Offsets count the bytes of UTF-8, as text-embeddings-inference's do."""
    text = clean_text(text)
    (encoding,) = vocabulary.tokenizer.encode_batch([text], add_special_tokens=framed)
    places = [0, *itertools.accumulate(len(character.encode()) for character in text)]
    return [
        {
            "id": index,
            "text": vocabulary.tokens[index] if special else text[start:stop],
            "special": bool(special),
            "start": None if special else places[start],
            "stop": None if special else places[stop],
        }
        for index, (start, stop), special in zip(
            encoding.ids, encoding.offsets, encoding.special_tokens_mask, strict=True
        )
    ]


def decode(vocabulary: Vocabulary, rows: Sequence[list[int]], *, skip_special: bool) -> list[str]:
    size = vocabulary.size
    if any(not 0 <= index < size for row in rows for index in row):
        raise SpebertError(f"This model's token ids run from 0 to {size - 1}.")
    return list(vocabulary.tokenizer.decode_batch(rows, skip_special_tokens=skip_special))
