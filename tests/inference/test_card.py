"""Every export's README.md is a model card."""

import shutil

import huggingface_hub
import pytest

import spebert_tf
from spebert_tf.inference.export import card
from tests import toys

ROWS = [(text, label.replace("negative", "a|`b` <i>")) for text, label in toys.demo_rows()]


@pytest.fixture(scope="module")
def run(toy_encoder, tmp_path_factory):
    """It went on from a run, which began with a folder that has a card of its own."""
    place = tmp_path_factory.mktemp("private")
    start = shutil.copytree(toy_encoder, place / "encoder")
    (start / "README.md").write_text("---\nlicense: cc-by-nc-4.0\nbase_model: some/one\n---\nHello")
    for name, count in (("first", 40), ("second", 160)):
        flags = {"bert_model": start, "fine_tune": False, "language": "en"}
        settings = spebert_tf.TrainSettings(output_dir=place / name, **flags)
        trained = spebert_tf.train(settings, *zip(*ROWS[:count], strict=True))
        start = trained.folder
    return trained


@pytest.mark.parametrize("form", ["onnx", "huggingface"])
def test_it_has_the_facts_and_nothing_private(run, form, tmp_path):
    spebert_tf.export_model(run.folder, tmp_path, format=form)
    read = huggingface_hub.ModelCard.load(tmp_path / "README.md")
    assert (read.data.license, read.data.base_model) == ("cc-by-nc-4.0", "some/one")
    assert (read.data.pipeline_tag, read.data.language) == ("text-classification", "en")
    scores = run.metrics["cv"]
    low, high = scores["intervals"]["accuracy"]
    assert f"| 120 | `accuracy` | {scores['accuracy']:.3f} | {low:.3f} to {high:.3f} |" in read.text
    assert "| `positive` |" in read.text and "| `` a\\|`b` <i> `` |" in read.text
    assert "## What is promised" in read.text and "```python" in read.text
    for private in ("private", tmp_path.name, "/tmp", *(text for text, _ in ROWS)):
        assert private not in read.content


def test_calibrating_an_export_renews_its_promise(run, tmp_path):
    spebert_tf.export_model(run.folder, tmp_path / "old", format="onnx")
    texts = [text for text, _ in ROWS[160:]]
    labels = [own.label for own in spebert_tf.load(run.folder).predict(texts)]
    result = spebert_tf.calibrate(tmp_path / "old", tmp_path / "new", texts, labels)
    old, new = ((tmp_path / name / "README.md").read_text() for name in ("old", "new"))
    assert "a guarantee, with 95% confidence" not in old
    assert result["promise"]["standing"] in new and "sample of 80 texts" in new
    assert f"up to {100 * result['promise']['highest_precision']:g}%" in new


def test_each_of_several_questions_has_its_scores_and_can_be_compared(toy_encoder, tmp_path):
    rows = [(text, label, ("short", "long")[len(text) > 40]) for text, label in ROWS[:90]]
    old, new = (
        toys.write_csv(tmp_path / f"{len(own)}.csv", [("text", "mood", "size"), *own])
        for own in (rows[:60], rows)
    )
    flags = {"bert_model": toy_encoder, "fine_tune": False, "label_column": "mood,size"}
    settings = spebert_tf.TrainSettings(train_file=old, output_dir=tmp_path / "run", **flags)
    scores = spebert_tf.train(settings).metrics
    spebert_tf.export_model(tmp_path / "run", tmp_path / "out", format="onnx")
    text = (tmp_path / "out" / "README.md").read_text()
    for name in ("mood", "size"):
        section = text.partition(f"## Scores of `{name}`")[2].partition("##")[0]
        assert (
            f"`accuracy` | {scores[name]['cv']['accuracy']:.3f}" in section
            and f"- `{name}`: " in text
        )
    result = spebert_tf.compare([tmp_path / "run", tmp_path / "out"], new, head="size")
    assert result["examples"] == 30 and set(result["models"][1]["per_class"]) == {"short", "long"}


def test_a_run_of_the_papers_gets_intervals_too(demo_run, tmp_path):
    spec = spebert_tf.load(demo_run.folder, parser="builtin").spec
    card.write_card(tmp_path, "onnx", spec, spec.heads[0], source=str(demo_run.folder), prompt="")
    text = (tmp_path / "README.md").read_text()
    assert (
        f"| the dev rows | 60 | `accuracy` | {demo_run.metrics['dev']['accuracy']:.3f} | 0." in text
    )
    assert "licence is not on record" in text and "license:" not in text


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("e5-10", ("intfloat/e5-small-v2", "mit")),
        ("minilm@main", ("sentence-transformers/all-MiniLM-L6-v2", "apache-2.0")),
    ],
)
def test_a_preset_is_named_as_the_hub_names_it(run, name, expected, tmp_path):
    spec = spebert_tf.load(run.folder).spec
    card.write_card(tmp_path, "onnx", spec, spec.heads[0], source=name, prompt="")
    header = huggingface_hub.ModelCard.load(tmp_path / "README.md").data
    assert (header.base_model, header.license) == expected
