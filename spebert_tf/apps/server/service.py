"""What each route does. The docstrings appear in the OpenAPI description."""

import asyncio
import dataclasses
import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from fastapi import HTTPException, Response

from spebert_tf import __version__
from spebert_tf.apps.server import bodies
from spebert_tf.apps.server.admission import Metrics
from spebert_tf.apps.server.batching import Batcher, Example, Explainer
from spebert_tf.apps.server.bodies import json_response, openai_list, scored_labels
from spebert_tf.apps.server.settings import POLICY_FIELDS, Defaults, Limits
from spebert_tf.core.arrays import sigmoid, unit
from spebert_tf.core.errors import SpebertError
from spebert_tf.data.tables.cells import clean_text
from spebert_tf.data.tables.limits import MAX_TEXT_CHARACTERS
from spebert_tf.inference.answers import Answers, Policy, Prediction
from spebert_tf.inference.predictor import Predictor
from spebert_tf.inference.search import ranking_label, relevance
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust import drift

_log = logging.getLogger(__name__)
_DRIFTED = f"Recent texts are unlike the held-out ones, so none is accepted. {drift.REMEDY}"
_EMBED_KEYS = {"normalize", "prompt_name", "dimensions"}  # No other route takes them.
_Asked = tuple[tuple[str, Policy], ...]  # Heads, each with its checked policy.


class _Embedded(NamedTuple):
    vector: np.ndarray
    tokens: int
    truncated: bool


class _Predicted(NamedTuple):
    prediction: Prediction
    mark: int  # As `Outputs` has them.
    unfamiliar: bool


class _Answered(NamedTuple):
    by_head: tuple[_Predicted, ...]

    @property
    def truncated(self) -> bool:
        return self.by_head[0].prediction.truncated


class Service:
    def __init__(
        self,
        predictor: Predictor,
        batcher: Batcher,
        limits: Limits,
        metrics: Metrics,
        *,
        name: str,
        served_model_name: str,
        defaults: Defaults,
    ) -> None:
        self._predictor = predictor
        self._batcher = batcher
        self._limits = limits
        self._explainer = Explainer(predictor, batcher, limits)
        self._name = name
        self._served_model_name = served_model_name
        self._spec = predictor.spec
        self._head = self._spec.head(defaults.head or predictor.heads[0])
        self._defaults = defaults
        self._is_embedder = not self._head.labels and self._spec.sequences_of(self._head) == 2
        self._fingerprint = predictor.fingerprint  # Slow for a large model, so not in a request.
        usual = self._spec.asked(defaults.head) if self._spec.together else (self._head,)
        self._usual = dict(zip((h.name for h in usual), defaults.check_for(usual), strict=True))
        self._metrics = metrics
        self._watches = {h.name: drift.Watch(h) for h in self._spec.heads if h.familiarity}
        for task, watch in self._watches.items():
            metrics.drifted.labels(task).set_function(partial(getattr, watch, "has_drifted"))

    async def predict(self, request: bodies.PredictRequest) -> Response:
        """Each input's labels with their probabilities, the predicted one first, or its number.

        A model of several questions gives an object of them, unless `head` names one.
        """
        return json_response(await self._predict(request, always_a_batch=False))

    async def embed(self, request: bodies.EmbedRequest) -> Response:
        """Each text's embedding."""
        embedded = await self._embed(request.inputs, request.truncate, request.prompt_name)
        vectors = _vectors(embedded, request.dimensions)
        return json_response(unit(vectors) if request.normalize else vectors)

    async def rerank(self, request: bodies.RerankRequest) -> Response:
        """The texts by their score against the query, the best first."""
        label = ranking_label(self._head, request.positive_label or self._defaults.positive_label)
        pairs = [(request.query, text) for text in self._batch(request.texts)]
        asked = ((self._head.name, Policy(wants_logits=request.raw_scores)),)
        found = await self._run(self._predictions, pairs, request.truncate, asked)
        predictions: Sequence[Prediction] = [each.by_head[0].prediction for each in found]
        if not request.raw_scores:
            predictions = _activated(self._head, predictions)
        ranks: list[dict[str, Any]] = [
            {"index": index, "score": relevance(prediction, label)}
            | ({"text": clean_text(request.texts[index])} if request.return_text else {})
            | ({"truncated": True} if prediction.truncated else {})
            for index, prediction in enumerate(predictions)
        ]
        return json_response(sorted(ranks, key=lambda rank: -rank["score"]))

    async def similarity(self, request: bodies.SimilarityRequest) -> Response:
        """The cosine of one text's embedding with each of the others'."""
        texts = [request.inputs.source_sentence, *self._batch(request.inputs.sentences)]
        asked = request.parameters or bodies.SimilarityParameters()
        examples = [(text,) for text in texts]
        embedded = await self._run(self._embeddings, examples, asked.truncate, asked.prompt_name)
        vectors = unit(_vectors(embedded))
        return json_response(vectors[1:] @ vectors[0])

    async def openai_embeddings(self, request: bodies.OpenAIRequest) -> Response:
        """Embeddings of length 1, and errors, in OpenAI's form. `model` is ignored."""
        embedded = await self._embed(request.input)
        answer = openai_list(
            unit(_vectors(embedded, request.dimensions)),
            as_base64=request.encoding_format == "base64",
            model=self._served_model_name,
            tokens=sum(each.tokens for each in embedded),
        )
        return json_response(answer)

    async def tokenize(self, request: bodies.TokenizeRequest) -> Response:
        """All of each text's tokens, even those that the model would not read."""
        texts, vocabulary = self._batch(request.inputs), self._predictor.vocabulary
        if sum(map(len, texts)) > (most := bodies.MOST_CHARACTERS):
            raise HTTPException(413, f"Send at most {most:,} characters at a time.")
        prompt = self._spec.prompt(request.prompt_name)
        start, framed = vocabulary.prompt if prompt is None else prompt, request.add_special_tokens
        rows = (bodies.tokenize(vocabulary, start + text, framed=framed) for text in texts)
        return json_response(await asyncio.to_thread(list, rows))

    async def decode(self, request: bodies.DecodeRequest) -> Response:
        """The text that each list of token ids spells."""
        given: Any = request.ids
        rows = self._batch(given if not given or isinstance(given[0], list) else [given])
        vocabulary, skip = self._predictor.vocabulary, request.skip_special_tokens
        texts = await asyncio.to_thread(bodies.decode, vocabulary, rows, skip_special=skip)
        return json_response(texts)

    async def inference(self, body: dict[str, Any]) -> Response:
        """The route that suits the body and the model, for InferenceClient and SageMaker."""
        if isinstance(body.get("inputs"), dict):
            return await self.similarity(bodies.SimilarityRequest.model_validate(body))
        if "query" in body:
            return await self.rerank(bodies.RerankRequest.model_validate(body))
        parameters = body.get("parameters")
        flat = parameters | body if isinstance(parameters, dict) else body
        if (self._is_embedder and "head" not in flat) or _EMBED_KEYS & flat.keys():
            return await self.embed(bodies.EmbedRequest.model_validate(flat))
        request = bodies.PredictRequest.model_validate(flat)
        # InferenceClient always sends `parameters`, and reads the answer as a batch.
        return json_response(await self._predict(request, always_a_batch=parameters is not None))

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
        if self._is_embedder:
            model_type = {"embedding": {"pooling": self._spec.pooling}}
        return {
            "model_id": self._name,
            "served_model_name": self._served_model_name,
            "model_sha": self._fingerprint,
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

    async def _predict(self, request: bodies.PredictRequest, *, always_a_batch: bool) -> Any:
        named = request.head or self._defaults.head
        heads = self._spec.asked(named if self._spec.together else named or self._head.name)
        head = heads[0]
        given: Any = [request.inputs] if isinstance(request.inputs, str) else request.inputs
        is_batch = not given or isinstance(given[0], list)
        examples = list(map(tuple, self._batch(given if is_batch else [given])))
        if {len(example) for example in examples} not in ({arity} for arity in head.arities):
            raise SpebertError(
                'This model takes pairs: ["a", "b"], or [["a", "b"], ["c", "d"]] for a batch.'
                if head.is_pair
                else 'This model takes one text: "a", or [["a"], ["b"]] for a batch.'
            )
        asked = self._asked(heads, request)
        if request.explain:
            self._explainer.check_size(examples * len(heads))
        found = await self._run(self._predictions, examples, request.truncate, asked)
        top_k, each = request.parameters.top_k if request.parameters else None, {}
        for index, (head, (_, policy)) in enumerate(zip(heads, asked, strict=True)):
            own = [row.by_head[index] for row in found]
            predictions: Sequence[Prediction] = [one.prediction for one in own]
            if policy.promises and len(own) > 1 and await asyncio.to_thread(_is_unlike, head, own):
                predictions = await self._batcher.run(self._withdrawn, examples, head.name, policy)
            if request.explain:
                predictions = await self._explainer.explained(head, examples, predictions)
            if not request.raw_scores:
                predictions = _activated(head, predictions)
            each[head.name] = [scored_labels(one, head.name)[:top_k] for one in predictions]
        answers: list[Any] = each[head.name]
        if heads[1:]:
            answers = [
                dict(zip(each, row, strict=True)) for row in zip(*each.values(), strict=True)
            ]
        return answers if is_batch or always_a_batch else answers[0]

    def _asked(self, heads: Sequence[HeadSpec], request: bodies.PredictRequest) -> _Asked:
        """The server's defaults hold for each head that a request without `head` would get."""
        fields = request.model_dump(include=POLICY_FIELDS, exclude_unset=True)
        defaults = self._defaults if heads[0].name in self._usual else Defaults()
        if len(heads) < len(self._usual):
            usual = self._usual[heads[0].name]
            defaults = Defaults(**{name: getattr(usual, name) for name in POLICY_FIELDS})
        policies = defaults.policy(fields)._replace(wants_logits=request.raw_scores).for_each(heads)
        return tuple(
            (head.name, own._replace(wants_familiarity=head.name in self._watches))
            for head, own in zip(heads, policies, strict=True)
        )

    async def _embed(
        self, texts: str | list[str], truncate: bool | None = None, prompt: str | None = None
    ) -> Sequence[_Embedded]:
        examples = [(text,) for text in self._batch(texts)]
        return await self._run(self._embeddings, examples, truncate, prompt)

    def _batch(self, inputs: str | list[Any]) -> list[Any]:
        """Counts a request's inputs, before anything is done for each."""
        inputs = [inputs] if isinstance(inputs, str) else inputs
        if not inputs:
            raise HTTPException(400, "The request has no inputs.")
        if len(inputs) > (most := self._limits.max_client_batch_size):
            raise HTTPException(
                413, f"{len(inputs)} inputs are over --max_client_batch_size={most}."
            )
        return inputs

    async def _run(
        self,
        function: Callable[..., Sequence[Any]],
        examples: Sequence[Example],
        truncate: bool | None,
        *arguments: object,
    ) -> Sequence[Any]:
        if any(len(text) > MAX_TEXT_CHARACTERS for example in examples for text in example):
            raise HTTPException(413, f"A text is over {MAX_TEXT_CHARACTERS:,} characters.")
        results = await self._batcher.run(function, examples, *arguments)
        self._metrics.truncated.inc(cut := sum(result.truncated for result in results))
        if truncate is False and cut:
            most = self._spec.max_seq_length
            raise HTTPException(413, f"An input is over {most} tokens, and `truncate` is false.")
        return results

    def _predictions(self, examples: Sequence[Example], asked: _Asked) -> list[_Answered]:
        def settled(answers: Answers, policy: Policy) -> Iterable[_Predicted]:
            if policy.wants_familiarity and self._has_drifted(answers.rows) and policy.promises:
                answers = answers.after_drift(policy)
            facts = answers.rows.marks.tolist(), answers.rows.unfamiliar.tolist()
            return map(_Predicted, answers.predictions(), *facts)

        heads, policies = [(self._spec.head(n), p) for n, p in asked], [p for _, p in asked]
        return [
            _Answered(row)
            for chunk in self._predictor.answers_to(examples, heads)
            for row in zip(*map(settled, chunk, policies), strict=True)
        ]

    def _withdrawn(
        self, examples: Sequence[Example], head: str, policy: Policy
    ) -> list[Prediction]:
        chunks = self._predictor.answers(examples, policy, head=head)
        return [each for chunk in chunks for each in chunk.after_drift(policy).predictions()]

    def _has_drifted(self, rows: Outputs) -> bool:
        watch = self._watches[rows.head.name]
        before, now = watch.has_drifted, watch.add(rows)
        if now != before:
            _log.warning(_DRIFTED if now else "Recent texts are like the held-out ones again.")
        return now

    def _embeddings(self, examples: Sequence[Example], prompt: str | None) -> list[_Embedded]:
        return [
            _Embedded(vector, len(example.sequences[0].input_ids), example.truncated)
            for encoded, vectors in self._predictor.raw_embeddings(examples, prompt)
            for example, vector in zip(encoded, vectors, strict=True)
        ]


def _is_unlike(head: HeadSpec, request: Sequence[_Predicted]) -> bool:
    """Whether promises that still stand must go: a request is one whole, as a file is."""
    drifted = [each.prediction.drifted for each in request]
    texts = [(each.mark, each.unfamiliar) for each in request if not each.prediction.blank]
    if any(drifted) or not texts:
        return any(drifted) and not all(drifted)
    tally = drift.Census(head)
    tally.add_marked(*zip(*texts, strict=True))
    return tally.has_drifted


def _activated(head: HeadSpec, predictions: Sequence[Prediction]) -> Sequence[Prediction]:
    """A cross-encoder's bare logit gets a sigmoid, as in text-embeddings-inference.

    A number that was trained or calibrated here stays on its labels' scale.
    """
    if head.kind != "regression" or not head.is_pair or head.score_range or head.calibration:
        return predictions
    scores = sigmoid(np.array([prediction.score for prediction in predictions])).tolist()
    return [dataclasses.replace(p, score=s) for p, s in zip(predictions, scores, strict=True)]


def _vectors(embedded: Sequence[_Embedded], dimensions: int | None = None) -> np.ndarray:
    if (dimensions or 0) > (size := len(embedded[0].vector)):
        raise SpebertError(f"This model's embeddings have {size} dimensions.")
    return np.stack([each.vector[:dimensions] for each in embedded])
