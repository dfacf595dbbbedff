"""Errors as text-embeddings-inference and OpenAI report them."""

from typing import Any

from starlette.responses import JSONResponse

OPENAI_ROUTES = ("/v1/embeddings", "/embeddings")
_KINDS = {401: "Unauthorized", 429: "Overloaded", 500: "Backend"}
_OPENAI_KINDS = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


def error_response(path: str, status: int, message: str) -> JSONResponse:
    kind = _KINDS.get(status, "Validation")
    body: dict[str, Any] = {"error": message, "error_type": kind}
    if path in OPENAI_ROUTES:
        # OpenAI's clients read `error`, and those of text-embeddings-inference the other keys.
        openai_kind = _OPENAI_KINDS.get(status, "invalid_request_error")
        error = {"message": message, "type": openai_kind, "param": None, "code": None}
        body = {"error": error, "message": message, "code": status, "type": kind}
    return JSONResponse(body, status, _HEADERS.get(status))
