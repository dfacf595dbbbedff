"""The bodies of requests and answers, from which FastAPI makes the OpenAPI description."""

from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, Field, StrictInt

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
    raw_scores: bool = False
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
    accepted: bool | None = None
    accepted_labels: list[str] | None = None
    familiarity: float | None = None
    flagged: bool | None = None
    low: float | None = None
    high: float | None = None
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
    raw_scores: bool = False
    return_text: bool = False


class Rank(BaseModel):
    index: int
    score: float
    text: str | None = None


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
