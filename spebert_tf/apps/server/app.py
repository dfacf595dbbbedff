"""The routes of a Predictor's server."""

from typing import Any

import prometheus_client
import pydantic
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from spebert_tf import __version__
from spebert_tf.apps.hosting import Site
from spebert_tf.apps.server import bodies
from spebert_tf.apps.server.admission import HEALTH_ROUTES, Admission, Metrics
from spebert_tf.apps.server.batching import Batcher
from spebert_tf.apps.server.bodies import OPENAI_ROUTES, error_response
from spebert_tf.apps.server.service import Service
from spebert_tf.apps.server.settings import Defaults, Limits
from spebert_tf.core.errors import SpebertError
from spebert_tf.inference.predictor import Predictor


def make_app(
    predictor: Predictor,
    limits: Limits,
    site: Site,
    *,
    name: str,
    defaults: Defaults | None = None,
    served_model_name: str | None = None,
) -> FastAPI:
    metrics = Metrics()
    windows = predictor.spec.windows
    longest = windows.length * windows.most if windows else predictor.spec.max_seq_length
    batcher = Batcher(limits.max_batch_tokens, longest, metrics.batch_size.observe)
    service = Service(
        predictor,
        batcher,
        limits,
        metrics,
        name=name,
        served_model_name=served_model_name or name,
        defaults=defaults or Defaults(),
    )
    labels = list[bodies.ScoredLabel]
    routes: dict[str, tuple[Any, Any]] = {
        "/embed": (service.embed, list[list[float]]),
        "/predict": (
            service.predict,
            labels | list[labels] | dict[str, labels] | list[dict[str, labels]],
        ),
        "/rerank": (service.rerank, list[bodies.Rank]),
        "/similarity": (service.similarity, list[float]),
        "/tokenize": (service.tokenize, list[list[bodies.Token]]),
        "/decode": (service.decode, list[str]),
        **dict.fromkeys(OPENAI_ROUTES, (service.openai_embeddings, dict[str, Any])),
        **dict.fromkeys(("/", "/invocations"), (service.inference, list[Any])),
    }
    errors: Any = {status: {"model": bodies.Error} for status in (400, 401, 413, 422, 429)}
    app = FastAPI(title="spebert serve", version=__version__, redoc_url=None)
    for path, (handler, answer) in routes.items():
        described = None if path in OPENAI_ROUTES else errors
        app.post(path, response_model=answer, responses=described)(handler)
    for path in HEALTH_ROUTES:
        app.get(path)(service.health)
        app.head(path, include_in_schema=False)(service.health)
    app.get("/info")(service.info)

    @app.get("/metrics")
    async def prometheus() -> Response:
        """Counts and timings in Prometheus's text format."""
        text = prometheus_client.generate_latest(metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    app.add_exception_handler(RequestValidationError, _invalid)
    app.add_exception_handler(pydantic.ValidationError, _invalid)
    app.add_exception_handler(HTTPException, _refused)
    app.add_exception_handler(SpebertError, _refused)
    app.add_middleware(Admission, limits=limits, site=site, metrics=metrics, routes=routes)
    if limits.cors_allow_origin:  # Outermost, since a browser asks first without the API key.
        app.add_middleware(
            CORSMiddleware,
            allow_origins=[o.strip().rstrip("/") for o in limits.cors_allow_origin.split(",")],
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
        )
    return app


async def _refused(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return error_response(request.scope["path"], error.status_code, error.detail)
    return error_response(request.scope["path"], 422, str(error))


async def _invalid(request: Request, error: Any) -> Response:
    return error_response(request.scope["path"], *_first_fault(error.errors()))


def _first_fault(faults: list[Any]) -> tuple[int, str]:
    if faults[0]["type"] == "json_invalid":
        return 400, f"The body is not valid JSON: {faults[0]['ctx']['error']}."
    if isinstance(faults[0]["input"], bytes):
        return 400, "Send JSON, with the header `Content-Type: application/json`."
    field = next((part for part in faults[0]["loc"] if part != "body"), "The body")
    reasons = dict.fromkeys(fault["msg"] for fault in faults[:10] if field in fault["loc"])
    return 422, f"{field}: {'; or: '.join(reasons) or faults[0]['msg']}."
