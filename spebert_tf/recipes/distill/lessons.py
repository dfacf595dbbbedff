"""What the teacher makes of texts and of single tokens.

Shapes: N texts, U units of output, E the size of the teacher's embedding.
"""

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spebert_tf.core.arrays import unit
from spebert_tf.core.progress import chunks, progress_bar
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.recipes.distill.sources import Rows, answers_to, without_outliers
from spebert_tf.text.features import Tokens

_AT_ONCE = 1024
_GOLD_SHARE = 0.5  # Of a target, where the true answer is known.
_ENOUGH_TEXTS = 20_000  # Up to here, more are made up.
_MOST_MADE_UP = 10  # For each given text.
_MOST_MADE_UP_CHARACTERS = 1_000_000
_MOST_TOKENS = 32_768  # Of a larger vocabulary, the others count only if the texts have them.
_DROPPED = 0.3  # Of a text's words.


class Lessons(NamedTuple):
    texts: np.ndarray  # [N] strings.
    outputs: np.ndarray  # The teacher's own.
    targets: np.ndarray  # [N, U] Those, drawn toward any true answer.
    vectors: np.ndarray  # [N, E], of length 1.
    is_familiar: np.ndarray  # [N] Like the teacher's training rows, and not made up.

    def followed_by(self, others: "Lessons") -> "Lessons":
        return Lessons(*map(np.concatenate, zip(self, others, strict=True)))


def ask(teacher: Predictor, heads: Sequence[HeadSpec], rows: Rows) -> list[Lessons]:
    """Each head's. They share their texts and vectors."""
    parts: list[list[Outputs]] = []
    with progress_bar("Asking the teacher", len(rows), "texts") as bar:
        for texts in chunks(rows, _AT_ONCE, lambda text: (text,)):
            parts += teacher.infer_each(texts, heads)
            bar.update(len(texts))
    asked, each = np.array(list(rows), object), []
    vectors = unit(np.concatenate([own[0].vectors for own in parts]))
    for head, own in zip(heads, zip(*parts, strict=True), strict=True):
        inferred, answers = Outputs.joined(own, vectors=False), answers_to(head, rows)
        targets = inferred.values.reshape(len(rows), -1).copy()
        known = np.array([answer is not None for answer in answers])
        gold = head.question.encode([answer for answer in answers if answer is not None])
        targets[known] += _GOLD_SHARE * (head.question.targets(gold) - targets[known])
        each.append(Lessons(asked, inferred.values, targets, vectors, ~inferred.unfamiliar))
    return each


def with_made_up(
    teacher: Predictor, heads: Sequence[HeadSpec], given: list[Lessons], *, total: int, seed: int
) -> list[Lessons]:
    """Adds these texts' share of the made-up ones, where there are `total` given texts."""
    texts = without_outliers(given[0].texts.tolist())
    affordable = _MOST_MADE_UP_CHARACTERS * len(texts) / sum(map(len, texts))
    count = min(_ENOUGH_TEXTS - total, _MOST_MADE_UP * total, affordable) * len(texts) / total
    if not (made := made_up_texts(texts, int(count), seed)):
        return given
    return [
        own.followed_by(more._replace(is_familiar=np.zeros(len(made), bool)))
        for own, more in zip(given, ask(teacher, heads, dict.fromkeys(made)), strict=True)
    ]


def token_vectors(teacher: Predictor, texts: Sequence[str]) -> np.ndarray:
    """[vocabulary, E]: the teacher's embedding of each token alone, as in model2vec, or zeros."""
    vocabulary, spec = teacher.vocabulary, teacher.spec
    wanted = set(range(min(vocabulary.size, _MOST_TOKENS)))
    if vocabulary.size > _MOST_TOKENS:
        wanted.update(index for ids in vocabulary.ids(texts) for index in ids)
    vectors = np.zeros((spec.encoder.vocab_size, spec.embedding_size), np.float32)
    first, last = vocabulary.cls_id, vocabulary.sep_id
    with progress_bar("Embedding the vocabulary", len(wanted), "tokens") as bar:
        for ids in chunks(sorted(wanted), _AT_ONCE, lambda _: ()):
            sequences = [Tokens([first, index, last], [0] * 3, [0] * 3) for index in ids]
            vectors[ids] = unit(teacher.backend.embed(sequences).vectors)
            bar.update(len(ids))
    return vectors


def made_up_texts(texts: Sequence[str], count: int, seed: int) -> list[str]:
    """Up to `count` texts, each unlike the others and the given ones.

    They show the student what each word does apart from the words that it happened to stand beside.
    """
    draw = random.Random(seed)
    ways = (_span, _thinned, _spliced)
    made: dict[str, None] = {}
    for number in range(count):
        first, second = draw.choice(texts), draw.choice(texts)
        space = " " if " " in first else ""  # Without spaces, characters stand for words.
        words = (text.split() if space else list(text) for text in (first, second))
        made[space.join(ways[number % len(ways)](draw, *words))] = None
    given = {"", *texts}
    return [text for text in made if text not in given]


def _span(draw: random.Random, words: list[str], _: list[str]) -> list[str]:
    length = draw.randint(min(2, len(words)), len(words))
    start = draw.randint(0, len(words) - length)
    return words[start : start + length]


def _thinned(draw: random.Random, words: list[str], _: list[str]) -> list[str]:
    return [word for word in words if draw.random() > _DROPPED]


def _spliced(draw: random.Random, words: list[str], others: list[str]) -> list[str]:
    """The start of one text, and the end of another."""
    share = draw.uniform(0.2, 0.8)
    return words[: round(share * len(words))] + others[round(share * len(others)) :]
