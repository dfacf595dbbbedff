"""Why the page suggests a label."""

from tests.labelling.files import LABELS, gold_of, texts, write_messages


def test_a_suggestion_has_evidence_and_a_spot_check_has_none(start, tmp_path):
    user = start(write_messages(tmp_path / "messages.csv", texts(120)), labels=LABELS)
    user.answer(12)
    user.get("status")
    seen = set()
    for _ in range(10):
        question = user.get("next")
        found = user.get("evidence", row=question["row"])
        if question["random"]:
            assert found == {"evidence": [], "nearest": []}
        else:
            phrase, nearest = found["evidence"][0], found["nearest"][0]
            assert question["text"][phrase["start"] : phrase["end"]] == phrase["text"]
            assert [phrase["label"]] == nearest["labels"] == gold_of(question["text"])
        seen.add(question["random"])
        user.post("labels", row=question["row"], labels=gold_of(question["text"]))
