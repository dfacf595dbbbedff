import html
import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spebert_tf
from spebert_tf.cli.main import run
from spebert_tf.data.cleaning import cleaned, located
from tests import toys

NEW = "My card is lost."
OLD = "> Great service\n> and kind staff\n> thank you"
OUTLOOK = "From: Ann <a@b.org>\nSent: Monday, 5 January 2026 10:02\nTo: Bo\nSubject: Hi\n\nGreat"


@pytest.mark.parametrize(
    "text",
    [
        f"<div>{NEW}</div>",
        f"<p>{NEW}",
        f"<P CLASS=x>{NEW}</P>",
        "My <b>card</b> is <a href='http://x.org/?a=1&b=2'>lost</a>.",
        f"<!DOCTYPE html><html><head><title>Mail</title><style>p {{a: b}}</style></head>{NEW}",
        f'<?xml version="1.0" encoding="latin-1"?><html><body>{NEW}<!-- x --></body></html>',
        f"<style>.a > b {{color: red}}</style><script>f('<b>')</script>{NEW}",
        f'<span style="display: none">Preview</span><p class=MsoNormal>{NEW}<o:p></o:p></p>',
        "<div>My&nbsp;card is lost&#46;</div>",
        "<div>" * 1000 + NEW + "</div>" * 1000,
        f"{NEW}\n\nOn Mon, 5 Jan 2026, Ann <a@b.org> wrote:\n{OLD}",
        f"{NEW}\r\n\r\nOn Monday, Ann wrote: \r\n\r\n> Great",
        f"{NEW}\nOn Mon, 5 Jan 2026 at 10:02, Ann <\na@b.org> wrote:\n{OLD}",
        f"{NEW} On Mon, 5 Jan 2026, Ann wrote: > Great service > thank you",
        f"On Mon, 5 Jan 2026, Ann wrote:\n{OLD}\n\n{NEW}",
        f"{NEW}\n\nAm 05.01.2026 um 10:02 schrieb Ann:\n{OLD}",
        f"{NEW}\n\n-----Original Message-----\n{OUTLOOK}",
        f"{NEW}\n\n{'_' * 32}\n{OUTLOOK}",
        f"{NEW}\n\n{OUTLOOK}",
        f"<div>{NEW}</div><div>On 5 Jan 2026, Ann &lt;a@b.org&gt; wrote:<blockquote>Great",
        f"{NEW}<br>On Mon, Ann <a@b.org> wrote:<br>> Great",
    ],
)
def test_only_the_visible_and_newest_text_is_left(text):
    assert cleaned(text) == NEW


@pytest.mark.parametrize(
    "text",
    [
        "a < b and c > d",
        "if (a<b && c>d) fails, as does x<i or j>y",
        "#include <stdio.h>\nList<String> names; vector<b> v;",
        "My <div> is too wide, and the <br> tag does nothing <3",
        "Why must <script> go before </body>? It fails in <head>.",
        "<style> is ignored after </div>, and I cannot see why",
        "I wrote `<b>hi</b>` and it fails",
        "function f() { return <div>hi</div>; }",
        "print('<b>hi</b>')",
        "Fish &amp; chips",
        "<s>the <mask> was here</s>",
        "Trace at 10:02\n>>> f()\n>>> g()\n>>> h()\nError",
        "I love it.\nOn page three the author wrote:\nIt was a dark night.",
        "Please book this for 10:30\nFrom: London\nTo: Paris\nDate: Monday",
        f"See below\n\n---------- Forwarded message ---------\n{OUTLOOK}",
        f"On Mon, 5 Jan 2026, Ann wrote:\n{OLD}",
        f"Part one, 2025\n{'_' * 32}\nPart two, 2026",
        OUTLOOK,
    ],
)
def test_code_prose_and_a_mail_that_is_the_whole_message_stay(text):
    assert cleaned(text) == text


def test_comparisons_inside_html_stay_and_blocks_part_words():
    assert cleaned("<ul><li>a < b</li><li>List<String></li></ul>") == "a < b\nList<String>"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text("abdipv\u00e9\u8a9e7", min_size=1), min_size=1, max_size=8), st.data())
def test_a_word_of_the_cleaned_text_is_found_in_the_given_one(words, data):
    tags = st.sampled_from(["<div id='a'>{}</div>", "<b>{}</b> ", "{}&nbsp;<br>", "<p>{}</p>"])
    text = "<style>p {a: b}</style>" + "".join(
        data.draw(tags).format(html.escape(w)) for w in words
    )
    read = cleaned(text)
    assert read.split() == words and cleaned(read) == read
    start, end = located(text, read, len(read) - len(words[-1]), len(read))
    assert text[start:end] == words[-1] and not cleaned(f"<p>{text[end:]}")


@pytest.mark.parametrize(
    "piece", ["<a ", "<a b='", "<b>x</b><style ", "On 10:02 wrote:", "Am schrieb 1:02\n", "<!--"]
)
def test_a_huge_odd_text_does_not_stall(piece):
    start, text = time.process_time(), "<p>x</p>" + piece * 30_000
    located(text, cleaned(text), 0, 1)
    assert time.process_time() - start < 5


def test_every_way_in_reads_alike_unless_told_not_to(toy_encoder, tmp_path):
    plain, labels = zip(*toys.demo_rows()[:60], strict=True)
    mails = [f"<style>p {{a: b}}</style><p>{t}</p>On 5 Jan 2026, Bo wrote:<br>{OLD}" for t in plain]
    flags = {"bert_model": str(toy_encoder), "fine_tune": False, "language": "en"}

    def trained(name, texts, **more):
        settings = spebert_tf.TrainSettings(output_dir=tmp_path / name, **flags, **more)
        return spebert_tf.train(settings, texts, labels).folder

    def answers(folder, texts, **more):
        return [p.probabilities for p in spebert_tf.load(folder, **more).predict(texts)]

    clean, raw = trained("clean", mails), trained("raw", mails, raw_text=True)
    assert answers(clean, mails) == answers(trained("plain", plain), plain)
    assert answers(clean, mails) != answers(clean, mails, raw_text=True)
    assert answers(raw, mails) == answers(raw, mails, raw_text=True) != answers(raw, plain)
    assert spebert_tf.load(clean).seen.has([(f"<b>{plain[0]}</b>",)]).all()

    file, out = (
        toys.write_csv(tmp_path / "in.csv", [["text"], *zip(mails[:5])]),
        tmp_path / "o.jsonl",
    )
    run(
        [
            "predict",
            f"--model_dir={clean}",
            f"--input_file={file}",
            f"--output_file={out}",
            "--explain",
        ]
    )
    rows = list(map(json.loads, out.read_text().splitlines()))
    assert [row["text"] for row in rows] == mails[:5]
    own = spebert_tf.load(clean).predict(mails[:5], explain=True)
    assert any(row["evidence"] for row in rows)
    for row, prediction, text in zip(rows, own, plain, strict=False):
        assert row["evidence"] == [phrase.to_json() for phrase in prediction.evidence]
        assert all(row["text"][e["start"] : e["end"]] == e["text"] in text for e in row["evidence"])
