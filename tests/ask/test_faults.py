"""Servers that throttle, fail, hang and talk nonsense, and where texts and keys may go."""

import collections
import email.utils
import logging
import signal
import subprocess
import threading
import time
import tracemalloc

import pytest

from spebert_tf import SpebertError
from spebert_tf.apps.ask import llm
from tests import toys
from tests.ask.stand_in import Raw, honest, refusal

KEY = "sk-made-up-for-this-test"
TEXTS = [f"A {word} day, number {n}" for n in range(20) for word in ("good", "bad")]
LABELS = ["good", "bad"] * 20


def test_32_requests_are_in_flight_and_no_more(ask, server):
    together, sizes, flying = threading.Barrier(32), [], set()

    def behave(request):
        flying.add(request.text)
        sizes.append(len(flying))
        if len(server.requests) > 1:
            together.wait(30)
        flying.remove(request.text)
        return "good"

    server.behave = behave
    assert ask([f"Text {n}" for n in range(65)])["labelled"] == 65
    assert max(sizes) == 32


def test_memory_does_not_grow_with_the_file(ask, tmp_path):
    def peak(rows):
        file = tmp_path / "in.txt"
        file.write_text("".join(f"A good day, {n % 50} {'x' * 200}\n" for n in range(rows)))
        tracemalloc.start()
        assert ask(file, output_file=tmp_path / "out.csv")["labelled"] == rows
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    ask(["A good start"])
    assert peak(6_000) + 500_000 > peak(15_000)  # The further texts are 2 MB.


def test_retry_after_pauses_every_request(ask, server):
    server.behave = lambda request: (
        refusal(429, "Slow down", Retry_After="1") if len(server.requests) == 1 else honest(request)
    )
    assert ask(TEXTS)["machine_label"] == LABELS
    assert server.requests[1].time - server.requests[0].time >= 1

    def behave(request):
        if request in server.requests[2:3]:
            return refusal(429, "Slow down", Retry_After="1.5")
        time.sleep(0.3 * (request in server.requests[1:4]))
        return honest(request)

    server.requests.clear()
    server.behave = behave
    assert ask(TEXTS, llm_model="another", concurrency=3)["machine_label"] == LABELS
    assert server.requests[4].time - server.requests[2].time >= 1.5


def test_retry_after_may_be_a_date_or_rubbish():
    soon = email.utils.formatdate(time.time() + 30, usegmt=True)
    assert llm._retry_after({"retry-after": soon}) == pytest.approx(30, abs=5)
    assert [llm._retry_after({"retry-after": v}) for v in ("", "soon", "-3", "nan")] == [0] * 4


def test_a_server_that_takes_two_at_a_time_gets_fewer_requests(ask, server):
    room = threading.Semaphore(2)

    def behave(request):
        if not room.acquire(blocking=False):
            return refusal(429, "Too many at once")
        time.sleep(0.02)
        room.release()
        return honest(request)

    server.behave = behave
    assert ask(TEXTS)["machine_label"] == LABELS
    assert len(server.requests) < len(TEXTS) + 40


@pytest.mark.parametrize(
    "fault", [refusal(500, "Oops"), Raw(502, "<html>"), Raw(0), Raw(200, "<html>"), Raw(200, "[]")]
)
def test_a_passing_fault_costs_no_row(ask, server, fault):
    server.behave = lambda request: (
        fault if request.text != TEXTS[0] and server.texts.count(request.text) < 3 else "good"
    )
    assert ask(TEXTS[:8])["machine_label"] == ["good"] * 8


@pytest.mark.parametrize("place", [0, 3])
@pytest.mark.parametrize("status", [400, 403, 500, "hang"])
def test_a_text_that_always_fails_is_blank_and_is_asked_next_time(ask, server, status, place):
    def behave(request):
        if request.text != TEXTS[place]:
            return honest(request)
        return server.hang() if status == "hang" else refusal(status, "No response_format for it")

    server.behave = behave
    result = ask(TEXTS[:5], timeout=0.7 if status == "hang" else 60)
    assert result["machine_label"] == [None if i == place else LABELS[i] for i in range(5)]
    assert (result["failed"], result["invalid"]) == (1, 0)
    assert all("response_format" in request.body for request in server.requests)
    server.behave = honest
    again = ask(TEXTS[:5])
    assert (again["machine_label"], again["new_texts"]) == (LABELS[:5], 1)


def test_nonsense_is_blank_counted_and_not_paid_for_twice(ask, server):
    nonsense = [
        "I cannot say",
        '{"label": "=1+1"}',
        "not good",
        "",
        None,
        '{"label": "go',
        "\ud800",
    ]
    replies = dict(zip(TEXTS, [*nonsense, "bad"], strict=False))
    server.behave = lambda request: replies[request.text]
    for _ in range(2):
        result = ask(list(replies))
        assert (result["machine_label"], result["invalid"]) == ([None] * 7 + ["bad"], 7)
    assert len(server.requests) == 8
    server.behave = honest
    result = ask(list(replies), retry_invalid=True)
    assert (result["machine_label"], result["new_texts"]) == (LABELS[:8], 7)


def test_a_model_that_never_gives_a_label_is_not_paid_for_the_whole_file(ask, server):
    server.behave = lambda request: "As a language model"
    with pytest.raises(SpebertError, match="None of the first 100 replies"):
        ask([f"Text {n}" for n in range(1000)])
    assert len(server.requests) < 140


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (refusal(503, "Down for repairs"), "HTTP 503: Down for repairs"),
        (Raw(0), "cannot be reached"),
        (refusal(429, "Daily limit", Retry_After="7200"), "wait of 120 minutes"),
        (Raw(429, '{"error": {"code": "insufficient_quota"}}'), "insufficient_quota"),
    ],
)
def test_an_outage_stops_it_and_no_answer_is_lost(ask, server, tmp_path, fault, message):
    paid = collections.Counter()

    def behave(request):
        if request.text not in TEXTS[:10]:
            return fault
        paid[request.text] += 1
        return honest(request)

    server.behave = behave
    with pytest.raises(SpebertError, match=message):
        ask(TEXTS, output_file=tmp_path / "out.csv", concurrency=4)
    assert not (tmp_path / "out.csv").exists()
    server.behave = honest
    server.requests.clear()
    assert ask(TEXTS)["machine_label"] == LABELS
    assert len(paid) > 6 and sorted([*paid.elements(), *server.texts]) == sorted(TEXTS)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_kill_loses_no_answer(ask, server, tmp_path, stop):
    (file := tmp_path / "in.txt").write_text("\n".join(TEXTS))
    server.behave = lambda request: honest(request) if request.text in TEXTS[:25] else server.hang()
    flags = ["--labels=good,bad", f"--llm_url={server.url}", "--llm_model=toy", "--concurrency=4"]
    with subprocess.Popen(toys.command_line(["ask", file, *flags])) as process:
        while len(server.requests) < 29 and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(stop)
        assert process.wait(30) in (-stop, 128 + stop)
    server.behave = honest
    result = ask(file)
    assert (result["machine_label"], result["new_texts"]) == (LABELS, 15)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (refusal(401, f"Wrong key: {KEY[:8]}***"), r"refused the key in \$SPEBERT_LLM_KEY"),
        (refusal(403, f"{KEY} may not use toy"), "HTTP 403: ... may not use toy"),
        (refusal(404, "model 'toy' not found"), "model 'toy' not found.*--llm_model=toy"),
        (refusal(400, "Invalid model"), "HTTP 400: Invalid model"),
        (refusal(500, "Cannot load toy"), "HTTP 500: Cannot load toy"),
        (Raw(200, "<html>Welcome</html>"), "other than a chat reply.*--llm_url"),
        (Raw(0), "cannot be reached.*--llm_url"),
        (None, "no reply within --timeout"),
    ],
)
def test_a_wrong_address_key_or_model_stops_it_at_the_first_row(
    ask, server, monkeypatch, fault, message
):
    monkeypatch.setenv("SPEBERT_LLM_KEY", KEY)
    server.behave = lambda request: fault or server.hang()
    with pytest.raises(SpebertError, match=message) as caught:
        ask(TEXTS, timeout=60 if fault else 0.5)
    assert KEY[:8] not in str(caught.value)
    assert set(server.texts) <= {TEXTS[0], "Hello."}


def test_a_server_that_is_not_running_is_named(ask, other_server):
    other_server.close()
    with pytest.raises(SpebertError, match=f"{other_server.url} cannot be reached: Connection ref"):
        ask(TEXTS, llm_url=other_server.url)


def test_a_server_that_answers_to_any_name_is_found_out(ask, server):
    server.only_model = "models/Small-q8.gguf"
    with pytest.raises(SpebertError, match=r"has no model large.*Small-q8"):
        ask(TEXTS, llm_model="large")
    assert ask(TEXTS, llm_model="small")["machine_label"] == LABELS


def test_what_a_model_refuses_is_left_out(ask, server):
    refusals = {
        "max_tokens": "'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
        "temperature": "'temperature' does not support 0 with this model.",
        "response_format": "This feature is unavailable.",
    }

    def behave(request):
        if request.body["messages"][0]["role"] == "system":
            return refusal(400, "System role not supported")
        refused = [message for name, message in refusals.items() if name in request.body]
        return refusal(400, refused[0]) if refused else honest(request)

    server.behave = behave
    assert ask(TEXTS)["machine_label"] == LABELS
    last = server.requests[-1].body
    assert last["max_completion_tokens"] == 2048 and '"good"' in last["messages"][0]["content"]
    assert len(server.requests) == len(TEXTS) + 6


def test_nothing_in_the_environment_sends_a_text_elsewhere(ask, server, other_server, monkeypatch):
    for name in ("OPENAI_BASE_URL", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"):
        monkeypatch.setenv(name, other_server.url.removesuffix("/v1"))
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OPENAI_ORG_ID", "secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: secret\nAuthorization: Bearer secret")
    with pytest.raises(SpebertError, match="has no default"):
        ask(TEXTS, llm_url=None)
    assert ask(TEXTS[:2], llm_url=f"{server.url}/chat/completions/")["labelled"] == 2
    assert not other_server.requests
    assert server.requests[0].path == "/v1/chat/completions"
    assert "secret" not in str(server.requests) and "unused" not in str(server.requests)


def test_a_redirect_is_not_followed(ask, server, other_server):
    server.behave = lambda request: refusal(307, "", Location=other_server.url)
    with pytest.raises(SpebertError, match=f"redirects to {other_server.url}"):
        ask(TEXTS)
    assert not other_server.requests


def test_the_key_is_sent_but_never_stored_or_logged(ask, server, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("SPEBERT_LLM_KEY", f"{KEY}\n")
    server.behave = lambda request: request.headers["authorization"]
    with caplog.at_level(logging.DEBUG):
        ask(TEXTS[:2], output_file=tmp_path / "out.csv")
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert "is not a label" in caplog.text and KEY not in caplog.text + str(stored)


def test_openais_key_is_for_openai_and_this_machine(monkeypatch):
    def keys():
        hosts = ("https://api.openai.com", "http://localhost:1", "https://llm.example")
        return [llm._key_for(f"{host}/v1")[1] for host in hosts]

    monkeypatch.setenv("OPENAI_API_KEY", "a")
    assert keys() == ["a", "a", ""]
    monkeypatch.setenv("OPENAI_BASE_URL", "https://llm.example/v1")
    assert keys() == ["", "a", "a"]
    monkeypatch.setenv("SPEBERT_LLM_KEY", "b")
    assert keys() == ["b", "b", "b"]


@pytest.mark.parametrize("form", ["http://me:{key}@{host}", "http://{host}?key={key}", "{host}"])
def test_an_address_that_is_not_plain_is_refused_and_not_repeated(ask, server, form):
    with pytest.raises(SpebertError, match="plain address") as caught:
        ask(TEXTS, llm_url=form.format(key=KEY, host=server.url.removeprefix("http://")))
    assert KEY not in str(caught.value) and not server.requests
