import json

import pytest

from spebert_tf import SpebertError
from spebert_tf.core import files
from spebert_tf.text.tokenizer_files import read_version_1, read_vocabulary

TOKENS = [
    "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[", "]", "sep", "uber", "über", "Über", "中",
    "文", "##文", "οδος", "οδοσ", "a", "##a", "⹃",
]  # fmt: skip


def vocabulary_in(folder, **settings):
    (folder / "vocab.txt").write_text("\n".join(TOKENS) + "\n", encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": True} | settings))
    return read_vocabulary(folder / "vocab.txt", folder)


def spelled(vocabulary, text):
    return " ".join(vocabulary.tokens[i] for i in vocabulary.ids([text])[0])


@pytest.mark.parametrize(
    ("settings", "text", "expected"),
    [
        ({}, "Über 中文 [SEP]", "uber 中 文 [SEP]"),
        ({"strip_accents": False}, "Über", "über"),
        ({"do_lower_case": False}, "Über", "Über"),
        ({"tokenize_chinese_chars": False}, "中文", "中 ##文"),
        ({"added_tokens_decoder": {"19": {"content": "covid"}}}, "aCOVID", "a covid"),
    ],
)
def test_the_folders_settings_count_for_either_file(settings, text, expected, tmp_path):
    vocabulary = vocabulary_in(tmp_path, **settings)
    assert spelled(vocabulary, text) == expected
    (tmp_path / "tokenizer.json").write_text(vocabulary.description, encoding="utf-8")
    (tmp_path / "vocab.txt").unlink()
    assert spelled(read_vocabulary(tmp_path / "tokenizer.json", tmp_path), text) == expected


def test_a_version_1_model_keeps_the_rules_that_it_was_trained_with(tmp_path):
    vocabulary_in(tmp_path)
    stored = read_version_1(tmp_path / "vocab.txt", True)
    (tmp_path / "tokenizer.json").write_text(stored.description, encoding="utf-8")
    for vocabulary in (stored, read_vocabulary(tmp_path / "tokenizer.json", tmp_path)):
        assert spelled(vocabulary, "[SEP] ΟΔΟΣ a\u200b\0a") == "[ sep ] οδος a ##a"


def test_records_are_shared_only_where_the_tokens_and_the_case_decide_the_ids(tmp_path):
    plain, accented = vocabulary_in(tmp_path), vocabulary_in(tmp_path, strip_accents=False)
    assert plain.checksum == accented.checksum == files.fingerprint(TOKENS)
    assert plain.checksum_for(["Über"]) == plain.checksum
    others = [(plain, "a [SEP]"), (accented, "a"), (plain.with_prompt("a "), "a")]
    assert len({plain.checksum, *(v.checksum_for([text]) for v, text in others)}) == 4


def test_tokenizer_json_wins_over_a_vocab_txt_that_disagrees(tmp_path):
    original = vocabulary_in(tmp_path)
    (tmp_path / "tokenizer.json").write_text(original.description, encoding="utf-8")
    (tmp_path / "vocab.txt").write_text("[PAD]\nother\n")
    assert read_vocabulary(tmp_path / "tokenizer.json", tmp_path).tokens == tuple(TOKENS)


def test_counts_and_words(tmp_path):
    vocabulary = vocabulary_in(tmp_path)
    assert vocabulary.count_tokens(["aa sep", ""]) == [3, 0]
    assert vocabulary.words([16, 17, 7], [0, 1, 0]) == [("aa", True), ("sep", False)]


def test_a_damaged_tokenizer_is_named(tmp_path):
    (tmp_path / "tokenizer.json").write_text(vocabulary_in(tmp_path).description[:99])
    with pytest.raises(SpebertError, match=r"Cannot read the tokenizer .*tokenizer\.json"):
        read_vocabulary(tmp_path / "tokenizer.json", tmp_path)
