"""The search for evidence, on models whose right explanation is known."""

import math
import random

import numpy as np
import pytest

from spebert_tf.inference.explaining.evidence import Inquiry, find_evidence
from spebert_tf.text import spans

FILLER = "We drove to the coast on Monday, and the road ran beside the fields. "


def sigmoid(logit):
    return 1 / (1 + math.exp(-logit))


class Lexicon:
    """A label's logit is the sum of the weights of its phrases that an example holds."""

    def __init__(self, *labels, link=sigmoid):
        self.labels, self.link, self.characters = labels, link, 0

    def __call__(self, examples):
        texts = ["\n".join(example) for example in examples]
        self.characters += sum(map(len, texts))
        logits = [
            [sum(weight for phrase, weight in own.items() if phrase in text) for own in self.labels]
            for text in texts
        ]
        return np.vectorize(self.link, otypes=[float])(logits)


def explained(model, *texts, labels=("a",)):
    (found,) = find_evidence(model, [Inquiry(texts, {a: i for i, a in enumerate(labels)})])
    return found


def words_of(text):
    return [text[word.start : word.end] for word in spans.word_spans(text)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It didn't cost $1,299.50, (really)!", ["It", "didn't", "cost", "$1,299.50", "really"]),
        ("@ann so-so.Bad #fail😡😡 :(", ["@ann", "so-so", "Bad", "#fail", "😡😡", ":("]),
        ("see https://a.example/b?c=1.", ["see", "https://a.example/b?c=1"]),
        ("cafe\u0301 बहुत अच्छा। جيد، جدا", ["cafe\u0301", "बहुत", "अच्छा", "جيد", "جدا"]),
        ("很差。iPhoneのバッテリー", ["很", "差", "iPhone", "の", "バッテリー"]),
        ("ไม่ดี", ["ไม่", "ดี"]),
    ],
)
def test_words_are_whole(text, words):
    assert words_of(text) == words


def test_a_weight_is_the_fall_in_probability_and_the_strongest_comes_first():
    found = explained(Lexicon({"kind": 1, "superb": 2, "slow": -1}), "A kind, slow and superb cook")
    assert [(p.text, p.start, p.end, p.label) for p in found] == [
        ("superb", 17, 23, "a"),
        ("kind", 2, 6, "a"),
    ]
    assert [p.weight for p in found] == pytest.approx([sigmoid(2) - 0.5, sigmoid(2) - sigmoid(1)])


@pytest.mark.parametrize(
    ("text", "phrase"),
    [("The soup was not bad at all.", "not bad"), ("这家店的服务很糟糕，不会再来", "糟糕")],
)
def test_words_that_work_together_are_one_phrase(text, phrase):
    assert [p.text for p in explained(Lexicon({phrase: 2}), text)] == [phrase]


def test_a_clause_is_named_where_none_of_its_words_matters_much_alone():
    def model(examples):
        counts = [sum(w in text for w in ("warm", "kind", "fair")) for (text,) in examples]
        return np.array([[[0.2, 0.88, 0.89, 0.9][count]] for count in counts])

    found = explained(model, "We came on Monday, warm and kind and fair staff")
    assert [p.text for p in found] == ["warm and kind and fair staff"]


def test_a_point_that_is_made_twice_is_still_found():
    model = Lexicon({"awful": 2})
    assert [p.text for p in explained(model, "We waited, awful just awful")] == ["awful just awful"]
    assert [p.text for p in explained(model, "the soup awful awful")] == ["awful awful"]


def test_each_label_has_its_own_phrases():
    model = Lexicon({"late": 2}, {"refund": 3}, {"parcel": 1})
    found = explained(model, "The parcel is late so refund me", labels=("delay", "money"))
    assert [(p.text, p.label) for p in found] == [("refund", "money"), ("late", "delay")]
    assert explained(model, "The parcel is late", labels=()) == ()


@pytest.mark.parametrize("padding", ["", 30 * FILLER], ids=["short", "long"])
def test_a_number_is_explained_in_both_directions(padding):
    model = Lexicon({"view": 1, "noisy": -2}, link=lambda total: 3 + total)
    question = Inquiry((f"{padding}A view from a noisy room. {padding}",), None)
    (found,) = find_evidence(lambda examples: model(examples)[:, 0], [question])
    assert [(p.text, p.weight, p.label) for p in found] == [("noisy", -2, None), ("view", 1, None)]


def test_a_pairs_phrases_say_which_text_they_are_in():
    found = explained(Lexicon({"cat": 1, "kitten": 2}), "My cat sleeps", "A kitten naps")
    assert [(p.text, p.start, p.text_index) for p in found] == [("kitten", 2, 1), ("cat", 3, 0)]


@pytest.mark.parametrize("sentences", [0, 1, 2, 4, 50, 500])
def test_the_work_is_under_thirty_predictions_at_any_length(sentences):
    rng = random.Random(sentences)
    around = [" ".join(rng.sample(FILLER.split(), 14)) + ". " for _ in range(sentences)]
    around.insert(sentences // 3, "It was a dreadful night. ")
    text = "".join(around)
    model = Lexicon({"dreadful": 3, "the road": 0.1, "to the": 0.1, "We drove": 0.1})
    assert explained(model, text)[0].start == text.index("dreadful")
    assert model.characters < 30 * len(text)


def test_two_long_texts_of_a_pair_cost_no_more_than_one():
    model, text = Lexicon({"fields": 1}), "".join(f"{FILLER}{i} " for i in range(300))
    explained(model, text, text)
    assert model.characters < 30 * 2 * len(text)


def test_any_text_gives_whole_phrases_that_do_not_overlap():
    rng = random.Random(0)
    pieces = [*"ab ab  ,.\n-'#差ดี😡\ud800\u0301\u200d", "good", " good ", ":)"]
    model = Lexicon({"good": 1, "差": 2, "a b": 1, "😡": 0.5})
    for _ in range(200):
        text = "".join(rng.choices(pieces, k=rng.choice([0, 1, 5, 40, 400])))
        words, found = spans.word_spans(text), sorted(explained(model, text), key=lambda p: p.start)
        for phrase, following in zip(found, [*found[1:], None], strict=False):
            assert phrase.text == text[phrase.start : phrase.end] and phrase.weight > 0
            assert phrase.start in {w.start for w in words} and phrase.end in {w.end for w in words}
            assert following is None or phrase.end <= following.start
