"""The bodies of requests, answers and errors, as text-embeddings-inference and OpenAI have them.

FastAPI makes the OpenAPI description from the classes.
"""

import base64
import itertools
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
import orjson
from fastapi import Response
from pydantic import BaseModel, Field, StrictInt
from starlette.responses import JSONResponse

from spebert_tf.core.errors import SpebertError
from spebert_tf.data.tables.cells import clean_text
from spebert_tf.inference.answers import Prediction
from spebert_tf.inference.aspects import Aspect
from spebert_tf.text.vocabulary import Vocabulary

OPENAI_ROUTES = ("/v1/embeddings", "/embeddings")
_KINDS = {401: "Unauthorized", 403: "Unauthorized", 429: "Overloaded", 500: "Backend"}
_OPENAI_KINDS = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
MOST_CHARACTERS = 100_000  # In one request. The answer takes hundreds of bytes for each token.
_T = TypeVar("_T")
# Pydantic would otherwise describe every wrong item, which takes gigabytes for a long list.
Items = Annotated[list[_T], Field(fail_fast=True)]


class TextRequest(BaseModel):
    truncate: bool | None = Field(
        default=None, description="False refuses a text that is too long."
    )
    truncation_direction: Literal["right", "Right"] | None = None


class Parameters(BaseModel):
    top_k: int | None = Field(default=None, ge=1)


class PredictRequest(TextRequest):
    inputs: str | Items[str] | Items[Items[str]] = Field(
        description='A text, a pair `["a", "b"]`, or a batch of either, `[["a"], ["b"]]`.'
    )
    raw_scores: bool = Field(False, description="Gives logits.")
    head: str | None = Field(None, description="The task, for a model that has several.")
    min_precision: float | None = Field(
        None, gt=0, lt=1, description="Adds `accepted`, or `low` and `high`, to the first entry."
    )
    none_label: str | None = Field(
        None, max_length=200, description="Leads if a text fits no label. Adds `familiarity`."
    )
    min_recall: float | None = Field(None, gt=0, lt=1, description="Adds `flagged`.")
    positive_label: str | None = Field(None, description="The label that `min_recall` catches.")
    explain: bool = Field(False, description="Adds `evidence` to the first entry.")
    parameters: Parameters | None = None


class EvidencePhrase(BaseModel):
    text: str
    start: int = Field(description="In Unicode code points of the input.")
    end: int
    weight: float = Field(description="How far the probability or number falls without it.")
    label: str | None
    text_index: int | None = Field(None, description="Which text of a pair, from 0.")


class NearestRow(BaseModel):
    row: int
    text: str
    label: str | float | list[str]
    similarity: float


class ScoredLabel(BaseModel):
    label: str = Field(description="For a number, the name of the task.")
    score: float
    predicted: bool | None = Field(None, description="For a model that gives several labels.")
    blank: bool | None = Field(None, description="The text is blank, so the scores mean nothing.")
    truncated: bool | None = Field(None, description="The model read only the text's start.")
    drifted: bool | None = Field(None, description="Recent texts are unlike the held-out ones.")
    accepted: bool | None = None
    accepted_labels: list[str] | None = None
    familiarity: float | None = None
    flagged: bool | None = None
    low: float | None = None
    high: float | None = None
    aspects: list[Aspect] | None = Field(None, description="Each predicted topic, with its clause.")
    evidence: list[EvidencePhrase] | None = None
    nearest: list[NearestRow] | None = Field(None, description="With --show_training_rows.")


class EmbedRequest(TextRequest):
    inputs: str | Items[str]
    normalize: bool = True
    prompt_name: str | None = None
    dimensions: int | None = Field(None, ge=1, description="Keeps the first of them.")


class RerankRequest(TextRequest):
    query: str
    texts: Items[str]
    positive_label: str | None = Field(None, description="The label that says a text matches.")
    raw_scores: bool = Field(False, description="Gives logits.")
    return_text: bool = False


class Rank(BaseModel):
    index: int
    score: float
    text: str | None = None
    truncated: bool | None = None


class SimilarityInputs(BaseModel):
    source_sentence: str
    sentences: Items[str]


class SimilarityParameters(TextRequest):
    prompt_name: str | None = None


class SimilarityRequest(BaseModel):
    inputs: SimilarityInputs
    parameters: SimilarityParameters | None = None


class TokenizeRequest(BaseModel):
    inputs: str | Items[str]
    add_special_tokens: bool = True
    prompt_name: str | None = None


class Token(BaseModel):
    id: int
    text: str
    special: bool
    start: int | None = Field(description="In bytes of UTF-8, the prompt's included.")
    stop: int | None


class DecodeRequest(BaseModel):
    ids: Items[StrictInt] | Items[Items[StrictInt]]
    skip_special_tokens: bool = True


class OpenAIRequest(BaseModel):
    input: str | Items[str]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = Field(None, ge=1, description="Keeps the first of them.")


class Error(BaseModel):
    error: str
    error_type: Literal["Validation", "Unauthorized", "Overloaded", "Backend"]


def error_response(path: str, status: int, message: str) -> JSONResponse:
    kind = _KINDS.get(status, "Validation")
    body: dict[str, Any] = {"error": message, "error_type": kind}
    if path in OPENAI_ROUTES:
        # OpenAI's clients read `error`, and those of text-embeddings-inference the other keys.
        openai_kind = _OPENAI_KINDS.get(status, "invalid_request_error")
        error = {"message": message, "type": openai_kind, "param": None, "code": None}
        body = {"error": error, "message": message, "code": status, "type": kind}
    return JSONResponse(body, status, _HEADERS.get(status))


def marks(prediction: Prediction) -> dict[str, bool]:
    return {name: True for name in ("blank", "truncated", "drifted") if getattr(prediction, name)}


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
    entries[0] |= marks(prediction)
    for field in ("accepted", "accepted_labels", "familiarity", "flagged"):
        if (value := getattr(prediction, field)) is not None:
            entries[0][field] = value
    for field in ("aspects", "evidence", "nearest"):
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
