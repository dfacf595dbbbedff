"""Reads a tokenizer from `tokenizer.json` or `vocab.txt`, with what the files beside it say."""

import json
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import normalizers, pre_tokenizers

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.text.vocabulary import Vocabulary

TOKENIZER_FILE = "tokenizer.json"
VOCAB_FILE = "vocab.txt"
PROMPT_PIECE = "spebert_tf's prompt"
_SPECIAL = {
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "pad_token": "[PAD]",
    "mask_token": "[MASK]",
}
_CJK = (
    r"\x{4E00}-\x{9FFF}\x{3400}-\x{4DBF}\x{20000}-\x{2A6DF}\x{2A700}-\x{2CEAF}"
    r"\x{F900}-\x{FAFF}\x{2F800}-\x{2FA1F}"
)
_PUNCTUATION = r"!-/:-@\[-`{-~\p{P}"
_IN_A_WORD = r"[\p{Case_Ignorable}&&\P{P}&&[^\^`]]*"
_CASED = r"[\p{Cased}&&\P{Case_Ignorable}]"
_FINAL_SIGMA = rf"{_CASED}{_IN_A_WORD}\KΣ(?!{_IN_A_WORD}{_CASED})"


def optional_json(path: Path) -> Any:
    """A settings file that a folder may lack."""
    stated = files.read_json(path) if path.is_file() else {}
    if not isinstance(stated, dict):
        raise SpebertError(f"{path} is damaged: it holds no JSON object.")
    return stated


def read_vocabulary(path: Path, folder: Path, do_lower_case: bool | None = None) -> Vocabulary:
    """Reads the tokenizer at `path` of the encoder in `folder`.

    With `do_lower_case=None` the files decide; where they are silent, a vocabulary without
    capitals counts as uncased.
    """
    stated = optional_json(folder / "tokenizer_config.json")
    if path.suffix == ".json":
        tokenizer = _parse(path)
        is_wordpiece = isinstance(tokenizer.model, tokenizers.models.WordPiece)
        beside = path.with_name(VOCAB_FILE)
        listed = read_lines(beside) if is_wordpiece and beside.is_file() else ()
        if any(
            tokenizer.token_to_id(token) is None for token in listed if token == token.strip() != ""
        ):
            listed = ()  # It belongs to another tokenizer.
    else:
        listed = read_lines(path)
        tokenizer = _wordpiece(listed, stated, path)
        tokenizer.normalizer.lowercase = not any("A" <= token[:1] <= "Z" for token in listed)
        _add_tokens(tokenizer, stated, folder)
    normalizer = tokenizer.normalizer
    if isinstance(normalizer, normalizers.BertNormalizer):
        # As in transformers, tokenizer_config.json wins over tokenizer.json.
        if do_lower_case is None:
            do_lower_case = stated.get("do_lower_case")
        normalizer.lowercase = normalizer.lowercase if do_lower_case is None else do_lower_case
        normalizer.strip_accents = stated.get("strip_accents", normalizer.strip_accents)
        normalizer.handle_chinese_chars = stated.get(
            "tokenize_chinese_chars", normalizer.handle_chinese_chars
        )
    if hasattr(tokenizer.pre_tokenizer, "add_prefix_space") and "add_prefix_space" in stated:
        tokenizer.pre_tokenizer.add_prefix_space = bool(stated["add_prefix_space"])
    lower = do_lower_case or optional_json(folder / "sentence_bert_config.json").get(
        "do_lower_case"
    )
    if lower and not _lowers(tokenizer):
        steps = [normalizers.Lowercase(), *([normalizer] if normalizer else [])]
        tokenizer.normalizer = normalizers.Sequence(steps)
    return _vocabulary(tokenizer, listed, path)


def read_version_1(path: Path, do_lower_case: bool) -> Vocabulary:
    """The `vocab.txt` of a model folder of format version 1, which must keep its ids.

    Those models were trained with Google's rules, which differ from the library's in a Greek
    capital sigma at a word's end and in recent characters, and no text spells a special token.
    """
    listed = read_lines(path)
    tokenizer = _wordpiece(listed, {}, path)

    def replace(pattern: str, content: str) -> Any:
        return normalizers.Replace(tokenizers.Regex(pattern), content)

    steps = [replace(r"[\p{Cc}\p{Cf}\p{Co}\x{FFFD}&&[^\t\n\r]]", "")]
    if do_lower_case:
        steps += [replace(_FINAL_SIGMA, "ς"), normalizers.Lowercase(), normalizers.NFD()]
        steps += [replace(r"\p{Mn}", "")]
    tokenizer.normalizer = normalizers.Sequence(steps)
    single = tokenizers.Regex(f"[{_PUNCTUATION}{_CJK}]")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Split(single, "isolated")]
    )
    return _vocabulary(tokenizer, listed, path)


def read_lines(path: Path) -> tuple[str, ...]:
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise SpebertError(f"Cannot read the vocabulary {path}: {error}.") from error
    # Not splitlines(): the Chinese vocabulary has U+2028 as a token.
    return tuple(line.removesuffix("\r") for line in text.removesuffix("\n").split("\n"))


def _parse(path: Path) -> Any:
    try:
        tokenizer = tokenizers.Tokenizer.from_str(_unprompted(path.read_text(encoding="utf-8-sig")))
    except Exception as error:  # The library raises nothing narrower.
        raise SpebertError(f"Cannot read the tokenizer {path}: {error}.") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _unprompted(description: str) -> str:
    """In our Hugging Face export the tokenizer adds the prompt. Here the featurizer does."""
    if f'"{PROMPT_PIECE}"' not in description:
        return description
    settings = json.loads(description)
    template = settings["post_processor"]
    del template["single"][1], template["pair"][1], template["special_tokens"][PROMPT_PIECE]
    return json.dumps(settings)


def _special_tokens(stated: dict[str, Any]) -> list[str]:
    named = (stated.get(key) or usual for key, usual in _SPECIAL.items())
    return [token["content"] if isinstance(token, dict) else token for token in named]


def _wordpiece(listed: tuple[str, ...], stated: dict[str, Any], path: Path) -> Any:
    ids = {token: index for index, token in enumerate(listed)}  # As in BERT, a repeat's last id.
    unknown, cls, sep, *_ = _special_tokens(stated)
    for special in (unknown, cls, sep):
        if special not in ids:
            raise SpebertError(f"{path} is not a BERT vocabulary: it lacks {special}.")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token=unknown))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = tokenizers.decoders.WordPiece()
    frame = tokenizers.processors.BertProcessing
    if sep == "</s>":  # MPNet.
        frame = tokenizers.processors.RobertaProcessing
    tokenizer.post_processor = frame((sep, ids[sep]), (cls, ids[cls]))
    return tokenizer


def _add_tokens(tokenizer: Any, stated: dict[str, Any], folder: Path) -> None:
    """The tokens that a text can spell whole, for a folder without `tokenizer.json`."""
    named = _special_tokens(stated)
    tokenizer.add_special_tokens([t for t in named if tokenizer.token_to_id(t) is not None])
    special = stated.get("additional_special_tokens") or ()
    added = {
        index: {"content": token, "special": token in special}
        for token, index in optional_json(folder / "added_tokens.json").items()
    }
    added |= {int(index): token for index, token in stated.get("added_tokens_decoder", {}).items()}
    tokenizer.add_tokens([tokenizers.AddedToken(**added[index]) for index in sorted(added)])


def _lowers(tokenizer: Any) -> bool:
    return bool(tokenizer.normalizer and tokenizer.normalizer.normalize_str("A").strip("▁ ") == "a")


def _vocabulary(tokenizer: Any, listed: tuple[str, ...], path: Path) -> Vocabulary:
    vocabulary = Vocabulary(tokenizer.to_str(), _lowers(tokenizer), listed)
    vocabulary.__dict__["tokenizer"] = tokenizer  # A large one takes a second to parse again.
    try:
        vocabulary.template  # noqa: B018
    except ValueError as error:
        raise SpebertError(f"Cannot use the tokenizer {path}: {error}.") from error
    return vocabulary
