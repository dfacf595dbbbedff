"""What each route does. The docstrings appear in the OpenAPI description."""

import base64
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson
from fastapi import HTTPException, Response

from spebert_tf import __version__
from spebert_tf.core.errors import SpebertError
from spebert_tf.inference.answers import Prediction
from spebert_tf.inference.predictor import Predictor, unit
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.server import schemas
from spebert_tf.server.batching import Batcher, Example
from spebert_tf.server.limits import Limits
from spebert_tf.tables.limits import MAX_TEXT_CHARACTERS
from spebert_tf.targets.cells import clean_text
from spebert_tf.targets.label import Label


class _Embedded(NamedTuple):
    vector: np.ndarray
    tokens: int
    truncated: bool


def matching_label(head: HeadSpec) -> int | None:
    """Which of two labels says that a pair belongs together."""
    denials = [bool(re.match("(?i)un|mis|dis|ir|diff|other", label)) for label in head.labels]
    if head.positive_label is None and sorted(denials) == [False, True]:
        return denials.index(False)
    return head.target.positive if isinstance(head.target, Label) else None


class Service:
    """`name` is how the model is called in answers, and `head` its default task."""

    def __init__(
        self, predictor: Predictor, batcher: Batcher, limits: Limits, *, name: str, head: str | None
    ) -> None:
        self._predictor = predictor
        self._batcher = batcher
        self._limits = limits
        self._name = name
        self._spec = predictor.spec
        self._head = self._spec.head(head or predictor.heads[0])

    async def predict(self, request: schemas.PredictRequest) -> Response:
        """Each input's labels with their probabilities, the predicted one first, or its number."""
        return _json(await self._predict(request, always_a_batch=False))

    async def embed(self, request: schemas.EmbedRequest) -> Response:
        """Each text's embedding."""
        embedded = await self._embed(request.inputs, request.truncate, request.prompt_name)
        vectors = self._vectors(embedded, request.dimensions)
        return _json(unit(vectors) if request.normalize else vectors)

    async def rerank(self, request: schemas.RerankRequest) -> Response:
        """The texts by their score against the query, the best first."""
        head, positive = self._head, matching_label(self._head)
        if not head.is_pair or (head.labels and positive is None):
            raise SpebertError(
                "Reranking needs a model that gives a pair a score or one of two labels."
            )
        pairs = [(request.query, text) for text in request.texts]
        predictions = await self._run(self._predictions, pairs, request.truncate, head.name, None)
        ranks: list[dict[str, Any]] = [
            {
                "index": i,
                "score": p.score if positive is None else p.probabilities[head.labels[positive]],
            }
            | ({"text": clean_text(request.texts[i])} if request.return_text else {})
            for i, p in enumerate(predictions)
        ]
        return _json(sorted(ranks, key=lambda rank: -rank["score"]))

    async def similarity(self, request: schemas.SimilarityRequest) -> Response:
        """The cosine of one text's embedding with each of the others'."""
        texts = [request.inputs.source_sentence, *request.inputs.sentences]
        vectors = unit(self._vectors(await self._embed(texts)))
        return _json(vectors[1:] @ vectors[0])

    async def openai_embeddings(self, request: schemas.OpenAIRequest) -> Response:
        """Embeddings of length 1, in OpenAI's form. `model` is ignored."""
        embedded = await self._embed(request.input)
        vectors: Any = unit(self._vectors(embedded, request.dimensions))
        if request.encoding_format == "base64":
            vectors = [base64.b64encode(v.astype("<f4").tobytes()).decode() for v in vectors]
        data = [{"object": "embedding", "index": i, "embedding": v} for i, v in enumerate(vectors)]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(e.tokens for e in embedded))
        return _json({"object": "list", "data": data, "model": self._name, "usage": usage})

    async def inference(self, body: dict[str, Any]) -> Response:
        """What huggingface_hub's InferenceClient calls: the route that suits the body and model."""
        if isinstance(body.get("inputs"), dict):
            return await self.similarity(schemas.SimilarityRequest.model_validate(body))
        if "parameters" in body:
            request = schemas.PredictRequest.model_validate(body)
            return _json(await self._predict(request, always_a_batch=True))
        return await self.embed(schemas.EmbedRequest.model_validate(body))

    async def health(self) -> Response:
        """Answers once the model has loaded."""
        return Response()

    async def info(self) -> dict[str, Any]:
        """The model and the server's limits."""
        labels = self._head.labels or (self._head.name,)
        model_type: dict[str, Any] = {
            "classifier" if self._head.labels or not self._head.is_pair else "reranker": {
                "id2label": dict(enumerate(labels)),
                "label2id": {label: index for index, label in enumerate(labels)},
            }
        }
        if not self._head.labels and self._spec.sequences_of(self._head) == 2:
            model_type = {"embedding": {"pooling": self._spec.pooling}}
        return {
            "model_id": self._name,
            "model_sha": self._predictor.fingerprint,
            "model_dtype": self._predictor.backend.dtype,
            "model_type": model_type,
            "heads": self._predictor.heads,
            "max_input_length": self._spec.max_seq_length,
            "max_concurrent_requests": self._limits.max_concurrent_requests,
            "max_batch_tokens": self._limits.max_batch_tokens,
            "max_client_batch_size": self._limits.max_client_batch_size,
            "auto_truncate": True,
            "tokenization_workers": 1,
            "version": __version__,
        }

    async def _predict(self, request: schemas.PredictRequest, *, always_a_batch: bool) -> Any:
        head = self._spec.head(request.head or self._head.name)
        given: Any = [request.inputs] if isinstance(request.inputs, str) else request.inputs
        is_batch = not given or isinstance(given[0], list)
        examples = list(map(tuple, given if is_batch else [given]))
        if any(len(example) != 1 + head.is_pair for example in examples):
            raise SpebertError(
                'This model takes pairs: ["a", "b"], or [["a", "b"], ["c", "d"]] for a batch.'
                if head.is_pair
                else 'This model takes one text: "a", or [["a"], ["b"]] for a batch.'
            )
        predictions = await self._run(
            self._predictions, examples, request.truncate, head.name, request.min_precision
        )
        answers = [_scored_labels(p, head.name)[: request.parameters.top_k] for p in predictions]
        return answers if is_batch or always_a_batch else answers[0]

    async def _embed(
        self, texts: str | list[str], truncate: bool | None = None, prompt: str | None = None
    ) -> Sequence[_Embedded]:
        examples = [(text,) for text in ([texts] if isinstance(texts, str) else texts)]
        return await self._run(self._embeddings, examples, truncate, prompt)

    def _vectors(self, embedded: Sequence[_Embedded], dimensions: int | None = None) -> np.ndarray:
        if (dimensions or 0) > (size := len(embedded[0].vector)):
            raise SpebertError(f"This model's embeddings have {size} dimensions.")
        return np.stack([each.vector[:dimensions] for each in embedded])

    async def _run(
        self,
        function: Callable[..., Sequence[Any]],
        examples: Sequence[Example],
        truncate: bool | None,
        *arguments: object,
    ) -> Sequence[Any]:
        if not examples:
            raise HTTPException(400, "The request has no inputs.")
        if len(examples) > (most := self._limits.max_client_batch_size):
            raise HTTPException(
                413, f"{len(examples)} inputs are over --max_client_batch_size={most}."
            )
        if any(len(text) > MAX_TEXT_CHARACTERS for example in examples for text in example):
            raise HTTPException(413, f"A text is over {MAX_TEXT_CHARACTERS:,} characters.")
        results = await self._batcher.run(function, examples, *arguments)
        if truncate is False and any(result.truncated for result in results):
            most = self._spec.max_seq_length
            raise HTTPException(413, f"An input is over {most} tokens, and `truncate` is false.")
        return results

    def _predictions(
        self, examples: Sequence[Example], head: str, min_precision: float | None
    ) -> list[Prediction]:
        return self._predictor.predict(examples, head=head, min_precision=min_precision)

    def _embeddings(self, examples: Sequence[Example], prompt: str | None) -> list[_Embedded]:
        return [
            _Embedded(vector, len(example.sequences[0].input_ids), example.truncated)
            for encoded, vectors in self._predictor.raw_embeddings(examples, prompt)
            for example, vector in zip(encoded, vectors, strict=True)
        ]


def _scored_labels(prediction: Prediction, task: str) -> list[dict[str, Any]]:
    """A threshold can make a label the prediction though another is likelier; it still leads."""
    chosen = prediction.labels or (prediction.label,)
    ranked = sorted(prediction.probabilities.items(), key=lambda x: (x[0] not in chosen, -x[1]))
    entries: list[dict[str, Any]] = [
        {"label": label, "score": score}
        for label, score in ranked or [(task, prediction.score or 0.0)]
    ]
    if prediction.labels is not None:
        entries = [entry | {"predicted": entry["label"] in chosen} for entry in entries]
    if prediction.accepted is not None:
        entries[0]["accepted"] = prediction.accepted
    if prediction.interval is not None:
        entries[0]["low"], entries[0]["high"] = prediction.interval
    return entries


def _json(content: object) -> Response:
    """orjson writes an array of floats many times as fast as FastAPI's own path."""
    body = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, media_type="application/json")
