"""The page asks all the questions about a text in one pass."""

import pytest
from playwright.sync_api import expect

import spebert_tf
from spebert_tf.data import project_view
from tests import toys
from tests.labelling import hands
from tests.labelling.files import LABELS, gold_of

QUESTIONS = f"topic: {LABELS}; half: early,late"


def truth(text):
    return {"topic": gold_of(text)[0], "half": "early" if text.split()[-2] < "n" else "late"}


def stored(folder):
    return {
        name: {row.text: row.labels[0] for row in (*view.chosen, *view.sample.values())}
        for name, view in project_view.read_questions(folder).items()
    }


def test_fifty_texts_get_two_answers_each_from_the_keyboard(start, page, file, tmp_path):
    user = start(file, questions=QUESTIONS)
    page.goto(user.url)
    current, texts = page.locator(".asked [aria-current]"), []

    def answer(name):
        text = hands.shown(page)
        assert current.text_content() == name
        key = hands.option(page, truth(text)[name]).locator("kbd").text_content()
        page.keyboard.press(key)
        return text

    for number in range(50):
        texts.append(answer("topic"))
        if number == 3:  # Back over the end of the text before, and on again.
            assert hands.press(page, "ArrowLeft") == texts[3] == hands.press(page, "ArrowLeft")
            assert [answer("half"), answer("topic")] == texts[2:]
        assert answer("half") == texts[-1]
    hands.settle(page)
    assert len(set(texts)) == 50
    assert stored(user.folder) == {n: {t: truth(t)[n] for t in texts} for n in ("topic", "half")}
    topic, half = project_view.read_questions(user.folder).values()
    assert topic.sample.keys() == half.sample.keys() and len(half.sample) >= 10
    page.screenshot(path=tmp_path / "label.png")
    hands.go_to(page, "Label list")
    page.get_by_label("Question", exact=True).select_option("half")
    expect(page.locator("#view")).to_contain_text("early")
    expect(page.locator("#view")).not_to_contain_text("travel")
    page.screenshot(path=tmp_path / "list.png")


def test_a_question_that_is_added_later_catches_up_and_is_trained(
    start, file, tmp_path, toy_encoder
):
    first = [question["text"] for question in start(file, labels=LABELS).answer(60)]
    start(file, questions=QUESTIONS)
    user, asked = start(file), []  # The project remembers its questions.
    for _ in range(62):
        turn = user.get("turn", tab="a")
        index, names = turn["status"]["question"], turn["status"]["questions"]
        labels = [truth(turn["text"])[names[index]]]
        user.post(f"questions/{index}/labels", row=turn["row"], labels=labels)
        asked.append((turn["text"], names[index]))
    assert asked[:60] == [(text, "half") for text in first]
    assert asked[60:] == [(asked[60][0], "topic"), (asked[60][0], "half")]
    assert user.get("turn", tab="a")["row"] != user.get("turn", tab="b")["row"]

    download = tmp_path / "download.csv"
    download.write_bytes(user.http.get(f"{user.url}/api/export.csv?guesses=false").content)
    flags = {"fine_tune": False, "bert_model": str(toy_encoder), "language": "en"}
    runs = (
        spebert_tf.TrainSettings(train_file=user.folder, output_dir=tmp_path / "a", **flags),
        spebert_tf.TrainSettings(
            train_file=download, output_dir=tmp_path / "b", label_column="topic,half", **flags
        ),
    )
    sample = len(project_view.read_project(user.folder).sample)
    for settings in runs:
        metrics = spebert_tf.train(settings).metrics
        assert [own["dev"]["examples"] for own in metrics.values()] == [sample, sample]
        assert metrics["topic"]["dev"]["accuracy"] > 0.8
    request = spebert_tf.ask(user.folder, dry_run=True)["messages"]
    assert (
        '"half": Give each text' in request[0]["content"] and '"half": "' in request[2]["content"]
    )


def test_a_project_trains_the_questions_that_are_named_each_of_its_own_kind(start, tmp_path):
    texts = [f"text number {i}" for i in range(40)]
    file = toys.write_csv(tmp_path / "texts.csv", [("text",), *zip(texts)])
    sizes = ["0.5", "1.5", "2.5", "4.25"]
    user = start(file, questions=f"size: {','.join(sizes)}; tags[]: a,b; later: x,y")
    for row in range(1, 41):
        user.post("questions/0/labels", row=row, labels=[sizes[row % 4]])
        user.post("questions/1/labels", row=row, labels=[["a"], ["b"], []][row % 3])

    def train(name, **flags):
        flags |= {"fine_tune": False, "language": "en", "output_dir": tmp_path / name}
        run = spebert_tf.train(spebert_tf.TrainSettings(train_file=user.folder, **flags))
        return [head.kind for head in spebert_tf.load(run.folder).spec.heads]

    with pytest.raises(spebert_tf.SpebertError, match=r"'later'.*--label_column=size,tags$"):
        train("all")
    assert train("two", label_column="size,tags") == ["softmax", "sigmoid"]
    assert train("one", label_column="Tags") == ["sigmoid"]
    review = start(None, model_dir=str(tmp_path / "one"))
    assert [label["name"] for label in review.get("status")["labels"]] == ["a", "b"]
