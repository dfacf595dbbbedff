"""The tokenizer inside a SavedModel gives the ids of the one in Python."""

import functools

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import normalizers

from spebert_tf.inference.export.graph_tokenizer import UnmatchedTokenizer
from spebert_tf.inference.export.signatures import GraphFeaturizer
from spebert_tf.models.hub.encoders import open_encoder
from spebert_tf.text.batches import make_batch
from spebert_tf.text.features import Featurizer
from spebert_tf.text.tokenizer_files import read_version_1
from spebert_tf.text.vocabulary import Vocabulary
from tests import families

FRAGMENTS = [
    *"aAb  Σ.'s1\n\t\0\x85\xa0\u200bé\u0301😀中İﬁ≠",
    *("the", "'ll", "<mask>", "[MASK]", "[SEP]", "</s>", "lovely", "x" * 101),
]


def texts_of(characters):
    return st.lists(st.sampled_from(FRAGMENTS) | characters, max_size=10).map("".join)


@functools.cache
def both(name):
    if name == "version 1":
        vocabulary = read_version_1(open_encoder("tiny").source.folder / "vocab.txt", True)
    else:
        vocabulary = open_encoder(name if "/" in name else str(families.folder(name))).vocabulary
    strings = [tf.TensorSpec([None], tf.string)] * 2
    graph = GraphFeaturizer(vocabulary, 24, "joint")
    traced = tf.function(lambda *texts: graph(texts), input_signature=strings, autograph=False)
    return traced, Featurizer(vocabulary, 24, "joint", None)


def assert_equal(name, pairs):
    graph, featurizer = both(name)
    encoded = featurizer.encode([(a.strip(), b.strip()) for a, b in pairs])
    batch = make_batch([e.sequences[0] for e in encoded])
    ids, segments, lengths = (
        x.numpy().tolist() for x in graph(*map(list, zip(*pairs, strict=True)))
    )
    assert ids == batch.input_ids.tolist()
    assert (segments, lengths) == (batch.segment_ids.tolist(), batch.lengths.tolist())


def pairs_of(characters):
    return st.lists(st.tuples(texts_of(characters), texts_of(characters)), min_size=1, max_size=4)


@pytest.mark.parametrize(
    "name", ["version 1", "google-bert/bert-base-multilingual-cased", "mpnet", "modernbert", "mean"]
)
@given(pairs=pairs_of(st.characters(exclude_categories=["Cs", "Cn"])))
def test_wordpiece_and_bpe_are_equal_on_any_text(name, pairs):
    assert_equal(name, pairs)


@given(pairs_of(st.characters(categories=["L", "N", "P", "So"])))
def test_unigram_is_equal(pairs):
    assert_equal("xlm-roberta", pairs)


def test_a_tokenizer_that_cannot_be_matched_is_named_with_the_ways_out():
    tokenizer, _ = families.new_tokenizer("bert")
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKD(), normalizers.Lowercase()])
    with pytest.raises(UnmatchedTokenizer, match=r"NFKD.*from_ids.*--format=onnx"):
        GraphFeaturizer(Vocabulary(tokenizer.to_str(), True), 24, "joint")
