"""One model on a server with OpenAI's chat API: its key, its limits and its failures."""

import collections
import contextlib
import email.utils
import json
import logging
import os
import random
import ssl
import time
import urllib.parse
from collections.abc import Mapping
from typing import Any

import anyio
import openai

from spebert_tf.apps.ask.prompt import Messages, Prompt, Prompts
from spebert_tf.apps.ask.settings import AskSettings
from spebert_tf.core.errors import SpebertError, shortened

_log = logging.getLogger(__name__)
KEY_VARIABLE = "SPEBERT_LLM_KEY"
_OPENAI = "api.openai.com"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HEADERS = {"host", "accept", "accept-encoding", "content-length", "content-type", "user-agent"}
FIRST_DELAY = 0.5  # Seconds. It doubles with each try.
_LONGEST_DELAY = 60
_LONGEST_WAIT = 600  # A server that asks for more has a quota by the day.


class RequestError(Exception):
    """A request got no reply. `tries` is how often such a one is worth sending."""

    def __init__(self, cause: str, tries: int = 1, *, status: int = 0, wait: float = 0) -> None:
        super().__init__(cause)
        self.tries, self.status, self.wait = tries, status, wait


class Llm:
    """Its methods raise `SpebertError` for a fault that no other text would escape."""

    def __init__(self, settings: AskSettings, prompt: Prompt | Prompts) -> None:
        self.tokens = collections.Counter[str]()
        self._settings, self._url = settings, settings.base_url
        self._key_name, self._key = _key_for(self._url)
        self._harmless = prompt.messages(["Hello."])
        self._options = {
            "response_format": prompt.response_format,
            "temperature": 0,
            "max_tokens": settings.max_tokens,
        }
        self._has_system_role = True
        self._has_replied = False
        self._stopped: SpebertError | None = None
        self._paused_until = self._quiet_until = 0.0
        self._room = float(settings.concurrency)
        self._limiter = anyio.CapacityLimiter(settings.concurrency)
        # By default the client follows redirects, and takes proxies from the environment.
        has_certificates = os.environ.keys() & {"SSL_CERT_FILE", "SSL_CERT_DIR"}
        http = openai.DefaultAsyncHttpxClient(
            follow_redirects=False,
            trust_env=False,
            verify=ssl.create_default_context() if has_certificates else True,
            event_hooks={"request": [self._set_headers]},
        )
        self._client = openai.AsyncOpenAI(
            base_url=self._url,
            api_key="unused",
            max_retries=0,
            timeout=openai.Timeout(None, connect=10),
            http_client=http,
        )

    async def close(self) -> None:
        await self._client.close()

    async def _set_headers(self, request: Any) -> None:
        """The client adds headers from the environment, which are meant for OpenAI alone."""
        if request.url.host != _OPENAI:
            for name in set(request.headers) - _HEADERS:
                del request.headers[name]
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"

    def quoted(self, said: str) -> str:
        """A server's words for a message, without the key."""
        said = said.replace(self._key, "...") if self._key else said
        return shortened(" ".join(said.split()), 300).removesuffix(".")

    async def reply(self, messages: Messages) -> str:
        """Raises `RequestError` if the fault lies with this text, as when a filter refuses it."""
        try:
            with contextlib.suppress(RequestError):
                return await self._patiently(messages)
            await self._check_server()
            return await self._once(messages)
        except SpebertError as error:
            self._stopped = self._stopped or error
            raise self._stopped from None

    async def _check_server(self) -> None:
        """Tries a text of our own, so that no text of the file can change what is sent."""
        while True:
            try:
                await self._patiently(self._harmless)
                return
            except RequestError as error:
                is_refusal = error.status in (400, 422) and not self._has_replied
                if not (is_refusal and self._ask_for_less(str(error))):
                    advice = "" if self._has_replied else " Check --llm_url and --llm_model."
                    raise SpebertError(f"{self._url} {error}.{advice}") from None

    def _ask_for_less(self, refusal: str) -> bool:
        """Reasoning models refuse a temperature, older ones a schema, and some a system message."""
        name = next((name for name in self._options if name in refusal), "response_format")
        if self._has_system_role and "system" in refusal.lower() and name not in refusal:
            self._has_system_role = False
            return True
        if name == "max_tokens" and "max_completion_tokens" in refusal:
            self._options["max_completion_tokens"] = self._options[name]
        return self._options.pop(name, None) is not None

    async def _patiently(self, messages: Messages) -> str:
        tries = 0
        while True:
            try:
                return await self._once(messages)
            except RequestError as error:
                if (tries := tries + 1) >= error.tries:
                    raise
                delay = min(FIRST_DELAY * 2 ** (tries - 1), _LONGEST_DELAY)
                if max(error.wait, delay) >= 4 and time.monotonic() > self._quiet_until:
                    self._quiet_until = time.monotonic() + 60
                    _log.info("%s %s. Waiting to try again", self._url, error)
                await anyio.sleep(error.wait or delay * random.uniform(0.75, 1.25))

    async def _once(self, messages: Messages) -> str:
        """A server that throttles or stalls gets fewer requests at once, and slowly more again."""
        async with self._limiter:
            while (pause := self._paused_until - time.monotonic()) > 0 and not self._stopped:
                await anyio.sleep(min(pause, 1))
            if self._stopped:
                raise self._stopped
            try:
                content = await self._post(messages)
            except RequestError as error:
                self._paused_until = max(self._paused_until, time.monotonic() + error.wait)
                self._make_room(-1 if error.status in (408, 429) else 0)
                raise
            self._make_room(0.05)
            return content

    def _make_room(self, change: float) -> None:
        self._room = min(max(self._room + change, 1), self._settings.concurrency)
        self._limiter.total_tokens = int(self._room)

    async def _post(self, messages: Messages) -> str:
        if not self._has_system_role:
            joined = "\n\n".join(message["content"] for message in messages[:2])
            messages = [{"role": "user", "content": joined}, *messages[2:]]
        body = {"model": self._settings.llm_model, "messages": messages, **self._options}
        try:
            with anyio.fail_after(self._settings.timeout):  # However slowly the reply trickles.
                raw = await self._client.post("/chat/completions", body=body, cast_to=bytes)
        except TimeoutError:
            cause = f"gave no reply within --timeout={self._settings.timeout:g} seconds"
            raise RequestError(cause, 2 if self._has_replied else 1, status=408) from None
        except openai.APIStatusError as error:
            raise self._refusal(error.response) from None
        except openai.APIConnectionError as error:
            cause = f"cannot be reached: {self.quoted(_root_cause(error))}"
            raise RequestError(cause, self._tries) from None
        try:
            completion = json.loads(raw)
            content = completion["choices"][0]["message"].get("content")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            cause = f"sent something other than a chat reply: {raw.decode(errors='replace')}"
            raise RequestError(self.quoted(cause), self._tries) from None
        if not self._has_replied:
            await self._check_model(str(completion.get("model") or ""))
            self._has_replied = True
        with contextlib.suppress(LookupError, TypeError):
            for name in ("prompt_tokens", "completion_tokens"):
                self.tokens[name] += completion["usage"][name]
        return content if isinstance(content, str) else ""

    @property
    def _tries(self) -> int:
        """A failure is an outage if the server has replied before, and else likely a mistake."""
        return 6 if self._has_replied else 2

    def _refusal(self, response: Any) -> Exception:
        status, said, wait = response.status_code, response.text, _retry_after(response.headers)
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            said = str(json.loads(said)["error"]["message"])
        cause = f"answered with HTTP {status}: {self.quoted(said)}"
        if status == 401:  # Its words may hold a part of the key.
            fault = f"refused the key in ${self._key_name}" if self._key else "needs a key"
            return SpebertError(f"{self._url} {fault} (HTTP 401). Set ${KEY_VARIABLE}.")
        if status < 400:
            place = self.quoted(response.headers.get("location", "another address"))
            return SpebertError(f"{self._url} redirects to {place}. Texts go only to --llm_url.")
        if status in (404, 405) and not self._has_replied:
            advice = f"Check --llm_model={self._settings.llm_model}, and that --llm_url ends in /v1"
            return SpebertError(f"{self._url} {cause}. {advice}.")
        if status == 429 and (wait > _LONGEST_WAIT or "insufficient_quota" in response.text):
            until = f" It asks for a wait of {wait / 60:,.0f} minutes." if wait else ""
            return SpebertError(f"{self._url} {cause}.{until}")
        is_busy = status == 429 or (status == 503 and wait)
        tries = 9 if is_busy else self._tries if status in (408, 409) or status >= 500 else 1
        return RequestError(cause, tries, status=status, wait=min(wait, _LONGEST_WAIT))

    async def _check_model(self, served: str) -> None:
        """llama.cpp answers to any name. Other servers rightly reply for an alias."""
        if str(self._settings.llm_model).casefold() in served.casefold() or not served:
            return
        unlisted = (openai.APIError, ValueError, LookupError, TypeError)
        with contextlib.suppress(*unlisted), anyio.move_on_after(10):
            listed = json.loads(await self._client.get("/models", cast_to=bytes))["data"]
            if [model["id"] for model in listed] == [served]:
                raise SpebertError(
                    f"{self._url} has no model {self._settings.llm_model}. Its only one is "
                    f"--llm_model={self.quoted(served)}."
                )


def _key_for(url: str) -> tuple[str, str]:
    """The variable's name and value. A key for OpenAI is not handed to another provider."""
    usual = urllib.parse.urlsplit(os.environ.get("OPENAI_BASE_URL") or f"https://{_OPENAI}")
    given = urllib.parse.urlsplit(url)
    is_its_own = given[:2] == usual[:2] or given.hostname in _LOOPBACK
    name = "OPENAI_API_KEY" if is_its_own and KEY_VARIABLE not in os.environ else KEY_VARIABLE
    key = os.environ.get(name, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise SpebertError(f"${name} holds a character that no key has. Copy the key again.")
    return name, key


def _retry_after(headers: Mapping[str, str]) -> float:
    """In seconds. The header holds those, or a date."""
    value = headers.get("retry-after", "")
    with contextlib.suppress(ValueError):
        return max(0, float(value))
    with contextlib.suppress(ValueError, OverflowError):
        return max(0, email.utils.parsedate_to_datetime(value).timestamp() - time.time())
    return 0


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return str(error) if isinstance(error, Exception) and str(error) else "the connection failed"
