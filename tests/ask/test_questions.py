"""Several questions go in one request."""

import csv
import json

import pytest

from spebert_tf import SpebertError
from tests import toys

QUESTIONS = "mood: good,bad=a complaint; tags[]: food,room"
REPLIES = {
    "good soup": {"mood": "good", "tags": ["food"]},
    "bad": {"Mood": "Bad", "tags": []},
    "half": {"mood": "good"},
}


def test_one_request_fills_a_column_for_each_question(ask, server, tmp_path):
    server.behave = lambda request: json.dumps(REPLIES[request.text])
    file = toys.write_csv(tmp_path / "in.csv", [("text",), *zip(REPLIES)])
    counts = ask(file, labels=None, questions=QUESTIONS, output_file=str(tmp_path / "out.csv"))
    assert len(server.requests) == 3 and (counts["labelled"], counts["invalid"]) == (2, 1)
    schema = server.requests[0].body["response_format"]["json_schema"]["schema"]
    assert schema["required"] == ["mood", "tags"] and schema["properties"]["tags"]["maxItems"] == 2
    with open(tmp_path / "out.csv", newline="") as written:
        assert list(csv.reader(written)) == [
            ["text", "mood.machine_label", "tags.machine_label"],
            ["good soup", "good", "food"],
            ["bad", "bad", "[]"],
            ["half", "", ""],
        ]
    listed = ask(list(REPLIES), labels=None, questions=QUESTIONS)
    assert listed["tags.machine_label"] == [["food"], [], None] and len(server.requests) == 3


@pytest.mark.parametrize(
    "questions", ["a,b; c,d", "mood: a,b; Mood: c,d", "mood: a,b", "a: b; c: d,e"]
)
def test_questions_that_cannot_be_asked_are_refused(ask, server, questions):
    with pytest.raises(SpebertError, match="question"):
        ask(["text"], labels=None, questions=questions)
    assert not server.requests
