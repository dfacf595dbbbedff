"""Errors as text-embeddings-inference reports them."""

from starlette.responses import JSONResponse

_KINDS = {401: "Unauthorized", 429: "Overloaded", 500: "Backend"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


def error_response(status: int, message: str) -> JSONResponse:
    body = {"error": message, "error_type": _KINDS.get(status, "Validation")}
    return JSONResponse(body, status, _HEADERS.get(status))
