import functools
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spebert_tf.core.settings.groups import EncoderSettings, ParserSettings
from spebert_tf.data import tasks
from spebert_tf.models.hub.encoders import find_encoder
from spebert_tf.text.batches import make_batch
from spebert_tf.text.features import Featurizer, Tokens, align, kept_lengths
from spebert_tf.text.parts.extractor import PartSpan, open_extractor
from spebert_tf.text.parts.names import PARTS
from spebert_tf.text.vocabulary import Vocabulary
from tests import families, toys

AWKWARD = [
    "", " ", "Café ﬁancé ½ ＡＢＣ İstanbul", "a\0b\u200bc\ufffdd\x85e\u2028f\xa0g",
    "x" * 100, "y" * 101,
    "I ❤️ 👩‍👩‍👧 it", "1≠2 a`b", "한국어 日本語のテキスト 𠀀", "e\u0301 \u0301",
]  # fmt: skip


def encoder(name):
    return find_encoder(EncoderSettings(bert_model=name))


@pytest.fixture(scope="module")
def featurizer(spacy):
    extractor = open_extractor(ParserSettings(parser="spacy"), "en")
    return Featurizer(encoder("tiny").vocabulary, 24, "joint", extractor)


def tokens_and_parts(featurizer, *texts, model="tiny"):
    (sequence,) = featurizer.encode([texts])[0].sequences
    tokens = encoder(model).vocabulary.tokens
    return [
        (tokens[i], PARTS[p]) for i, p in zip(sequence.input_ids, sequence.part_ids, strict=True)
    ]


def test_ids_equal_transformers_on_every_dev_set(data_dir):
    cases = [(name, [(text,) for text in AWKWARD]) for name in ("base", "multilingual", "chinese")]
    for task in tasks.TASKS.values():
        splits = tasks.read_task(task, None)
        examples = [e.texts for e in (splits.get("dev") or splits["train"]).examples]
        cases.append(("chinese" if task.language == "zh" else "base", examples))
    jobs = [
        (
            "token_ids",
            {
                "folder": str(e.source.folder),
                "lower": e.vocabulary.do_lower_case,
                "examples": examples,
                "length": None,
            },
        )
        for e, examples in ((encoder(name), examples) for name, examples in cases)
    ]
    for (name, examples), expected in zip(cases, toys.ask_peer(jobs), strict=True):
        actual = Featurizer(encoder(name).vocabulary, 10_000, "joint", None).encode(examples)
        assert [
            t
            for t, f, ids in zip(examples, actual, expected, strict=True)
            if f.sequences[0].input_ids != ids
        ] == []


@given(st.integers(0, 40), st.integers(0, 40), st.integers(5, 40))
def test_a_pair_is_cut_as_bert_cuts_it(first, second, length):
    actual = list(kept_lengths(first, second, length - 3))
    while first + second > length - 3:
        first, second = (first - 1, second) if first > second else (first, second - 1)
    assert actual == [first, second]


def test_contractions(featurizer):
    assert tokens_and_parts(featurizer, "I didn't enjoy it") == [
        ("[CLS]", "none"), ("i", "subject"), ("didn", "predicate"), ("'", "adverbial"),
        ("t", "adverbial"), ("enjoy", "predicate"), ("it", "object"), ("[SEP]", "none"),
    ]  # fmt: skip


def test_accents_emoji_and_several_sentences(featurizer):
    actual = tokens_and_parts(featurizer, "The café 😀😀 closed. Zoë hated the crêpes.")
    assert [dict(actual)[token] for token in ("zoe", "hated", "the", "cr", "##es")] == [
        "subject",
        "predicate",
        "none",
        "object",
        "object",
    ]


def test_chinese(spacy):
    extractor = open_extractor(ParserSettings(parser="spacy"), "zh")
    featurizer = Featurizer(encoder("chinese").vocabulary, 24, "joint", extractor)
    assert tokens_and_parts(featurizer, "我们喜欢音乐。", model="chinese")[1:-1] == [
        ("我", "subject"), ("们", "subject"), ("喜", "predicate"), ("欢", "predicate"),
        ("音", "object"), ("乐", "object"), ("。", "none"),
    ]  # fmt: skip


def test_a_pairs_parts_are_cut_with_its_tokens(featurizer):
    texts = ("Dogs chase cats. " * 750, "The grain was terrible")
    actual = tokens_and_parts(featurizer, *texts)
    assert len(actual) == 24
    assert [token for token, _ in actual[:5]] == ["[CLS]", "dogs", "chase", "cats", "."]
    assert actual[-6:] == [
        ("[SEP]", "none"), ("the", "none"), ("grain", "subject"), ("was", "predicate"),
        ("terrible", "complement"), ("[SEP]", "none"),
    ]  # fmt: skip
    (encoded,) = featurizer.encode([texts])
    assert encoded.truncated
    assert encoded.sequences[0].segment_ids == [0] * 19 + [1] * 5


@pytest.fixture(scope="module")
def plain():
    return Featurizer(encoder("tiny").vocabulary, 512, "joint", None)


@given(
    st.lists(st.text("aéZß😀\u200bж", min_size=1, max_size=6).map("x{}".format), max_size=8),
    st.sampled_from([" ", "\u3000", "\n "]),
)
def test_each_token_points_at_its_own_word(plain, words, space):
    text = space.join(words)
    (tokens,) = plain.tokenize([text])
    assert [text[start:end] for start, end in dict.fromkeys(tokens.words)] == words


@pytest.mark.parametrize(
    ("text", "unreadable"),
    [("", True), (" \u200b", True), ("😀 😀 ok", True), ("😀 ok", False), ("fine", False)],
)
def test_a_blank_or_mostly_unknown_text_is_unreadable(plain, text, unreadable):
    assert plain.encode([(text,)])[0].unreadable == unreadable
    assert plain.encode([("fine", text)])[0].unreadable == unreadable


def test_threads_and_pickled_copies_give_the_same_sequences(plain):
    examples = [[(text,)] for text, _ in toys.demo_rows()]
    expected = [plain.encode(example)[0].sequences for example in examples]
    with ThreadPoolExecutor(4) as pool:
        for featurizer in (plain, pickle.loads(pickle.dumps(plain))):
            assert [e.sequences for (e,) in pool.map(featurizer.encode, examples)] == expected


def test_bpe_tokens_take_parts_by_their_characters_and_a_prompt_takes_none(spacy):
    vocabulary = encoder("FacebookAI/roberta-base").vocabulary.with_prompt("query: ")
    extractor = open_extractor(ParserSettings(parser="spacy"), "en")
    (encoded,) = Featurizer(vocabulary, 24, "joint", extractor).encode([("Zoë hated it.", "Go")])
    ids, segments, parts = encoded.sequences[0]
    assert [(vocabulary.tokens[i], PARTS[p]) for i, p in zip(ids, parts, strict=True)] == [
        ("<s>", "none"), ("query", "none"), (":", "none"), ("ĠZo", "subject"), ("Ã«", "subject"),
        ("Ġhated", "predicate"), ("Ġit", "object"), (".", "none"), ("</s>", "none"),
        ("</s>", "none"), ("Go", "predicate"), ("</s>", "none"),
    ]  # fmt: skip
    assert not any(segments)
    assert vocabulary.words(ids[3:7], [0, 1, 0, 0]) == [
        ("Zoë", True),
        ("hated", False),
        ("it", False),
    ]


_CUTS = st.lists(st.integers(0, 30), unique=True).map(sorted)


@given(_CUTS, _CUTS)
def test_alignment_takes_the_largest_overlap(token_cuts, word_cuts):
    tokens = list(itertools.pairwise(token_cuts))
    words = [
        PartSpan(s, e, i + 1)
        for i, (s, e) in enumerate(zip(word_cuts[::2], word_cuts[1::2], strict=False))
    ]
    expected = []
    for start, end in tokens:
        shared = [0] + [len(set(range(start, end)) & set(range(w.start, w.end))) for w in words]
        expected.append(shared.index(max(shared)))
    assert align(tokens, words) == expected


@given(st.lists(st.integers(2, 30), min_size=1, max_size=40))
def test_packed_sequences_neither_overlap_nor_cross_rows(lengths):
    batch, width = make_batch([Tokens(*[[0] * n] * 3) for n in lengths]), max(lengths)
    taken = [slot + i for slot, n in zip(batch.slots, lengths, strict=True) for i in range(n)]
    assert len(set(taken)) == sum(lengths)
    assert all(slot % width + n <= width for slot, n in zip(batch.slots, lengths, strict=True))


_PIECES = [
    "the ",
    "a",
    "x" * 60,
    " " * 700,
    "\n",
    "é",
    "这部",
    "[SEP]",
    "<mask>",
    ".",
    "\u200b" * 300,
]


@functools.cache
def vocabulary_like(model_type):
    return Vocabulary(families.new_tokenizer(model_type)[0].to_str(), do_lower_case=False)


@pytest.mark.parametrize("model_type", ["bert", "roberta", "xlm-roberta"])
@settings(max_examples=30)
@given(runs=st.lists(st.tuples(st.sampled_from(_PIECES), st.integers(1, 40)), max_size=12))
def test_the_start_of_a_text_has_the_first_ids_of_the_whole(model_type, runs):
    vocabulary, text = vocabulary_like(model_type), "".join(piece * n for piece, n in runs)
    (whole,) = vocabulary.ids([text])
    (tokens,) = Featurizer(vocabulary, 22, "joint", None).tokenize([text])
    assert (tokens.ids, tokens.truncated) == (whole[:20], len(whole) > 20)
