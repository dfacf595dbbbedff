"""The bodies of requests and answers, from which FastAPI makes the OpenAPI description."""

from typing import Literal

from pydantic import BaseModel, Field


class TextRequest(BaseModel):
    truncate: bool | None = Field(None, description="False refuses a text that is too long.")
    truncation_direction: Literal["right", "Right"] | None = None


class Parameters(BaseModel):
    top_k: int | None = Field(default=None, ge=1)


class PredictRequest(TextRequest):
    inputs: str | list[str] | list[list[str]] = Field(
        description='A text, a pair `["a", "b"]`, or a batch of either, `[["a"], ["b"]]`.'
    )
    raw_scores: Literal[False] = False
    head: str | None = Field(None, description="The task, for a model that has several.")
    min_precision: float | None = Field(
        None, gt=0, lt=1, description="Adds `accepted`, or `low` and `high`, to the first entry."
    )
    parameters: Parameters = Parameters()


class ScoredLabel(BaseModel):
    label: str = Field(description="For a number, the name of the task.")
    score: float
    predicted: bool | None = Field(None, description="For a model that gives several labels.")
    accepted: bool | None = None
    low: float | None = None
    high: float | None = None


class EmbedRequest(TextRequest):
    inputs: str | list[str]
    normalize: bool = True
    prompt_name: str | None = None
    dimensions: int | None = Field(None, ge=1, description="Keeps the first of them.")


class RerankRequest(TextRequest):
    query: str
    texts: list[str]
    raw_scores: Literal[False] = False
    return_text: bool = False


class Rank(BaseModel):
    index: int
    score: float
    text: str | None = None


class Comparison(BaseModel):
    source_sentence: str
    sentences: list[str]


class SimilarityRequest(BaseModel):
    inputs: Comparison


class OpenAIRequest(BaseModel):
    input: str | list[str]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = Field(None, ge=1, description="Keeps the first of them.")


class Error(BaseModel):
    error: str
    error_type: Literal["Validation", "Unauthorized", "Overloaded", "Backend"]
