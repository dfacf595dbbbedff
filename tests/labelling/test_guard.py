"""Who may reach the page."""

import json

import pytest
import requests

from spebert_tf import SpebertError


def test_other_sites_and_host_names_are_refused(start, file):
    user = start(file)
    assert user.url.startswith("http://127.0.0.1:")
    body = {"row": 1, "labels": ["a"]}
    for headers in (
        {"Origin": "http://example.test"},
        {"Origin": "null"},
        {"Host": "example.test"},
    ):
        assert user.http.get(f"{user.url}/api/next", headers=headers).status_code == 403
        assert (
            user.http.post(f"{user.url}/api/labels", json=body, headers=headers).status_code == 403
        )
    assert user.http.post(f"{user.url}/api/labels", data=json.dumps(body)).status_code == 415
    assert user.get("status")["labelled"] == 0
    assert "default-src 'self'" in user.http.get(user.url).headers["Content-Security-Policy"]


def test_another_user_of_the_computer_reads_nothing(start, file, monkeypatch):
    monkeypatch.delenv("SPEBERT_API_KEY", raising=False)
    user = start(file)

    def status_after(address):
        with requests.Session() as browser:
            assert browser.get(address).status_code == 200
            return browser.get(f"{user.url}/api/export.csv").status_code

    for address in (user.url, f"{user.url}/?token=", f"{user.url}/?token=wr%C3%B6ng"):
        assert status_after(address) == 401
    assert status_after(user.guard.address) == status_after(user.guard.address) == 200
    opened = user.guard.address_for_one_visit()
    assert [status_after(opened), status_after(opened)] == [200, 401]
    token = user.guard.address.partition("token=")[2]
    assert requests.get(f"{user.url}/api/next", headers={"Authorization": f"Bearer {token}"}).ok
    assert token not in start(file).guard.address


def test_another_address_needs_the_key(start, file, monkeypatch):
    monkeypatch.delenv("SPEBERT_API_KEY", raising=False)
    monkeypatch.setattr("spebert_tf.apps.hosting._is_loopback", lambda address: False)
    with pytest.raises(SpebertError, match="needs a key"):
        start(file)
    user = start(file, api_key="secret")
    assert user.guard.address == user.url  # The user's own key is never printed.
    user.http.cookies.clear()
    statuses = [
        user.http.get(f"{user.url}/api/export.csv", headers={"Authorization": key}).status_code
        for key in ("", "Bearer wrong", "Bearer secret", "")  # The last has the cookie.
    ]
    assert statuses == [401, 401, 200, 200]
