"""A tiny encoder of each family, with a tokenizer of its kind, as transformers saves them."""

import functools
import json
import tempfile
from pathlib import Path

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests import toys

KINDS = {
    "bert": "WordPiece",
    "distilbert": "WordPiece",
    "roberta": "BPE",
    "xlm-roberta": "Unigram",
    "mpnet": "WordPiece",
    "modernbert": "BPE",
}
AWKWARD = [
    "Café ﬁancé ½ ＡＢＣ İstanbul ΟΔΟΣ", "I ❤️ 👩‍👩‍👧 it", "这部电影很好 한국어", "مرحبا بالعالم",
    "a\tb\n\nc   d", "the <mask> was [MASK] </s> or [SEP]", "I didn't, they'll 3.50",
]  # fmt: skip
EXAMPLES = [
    *((text,) for text in AWKWARD),
    ("The staff were lovely.", "Were they not?"),
    ("it was a long day and " * 25,),  # Past MPNet's farthest offset.
]
PAIRS = [("The staff were lovely.", "Were they not?"), ("a", "It broke in a day"), ("b", "c")]
_NAMED = {"id2label": {0: "negative", 1: "positive", 2: "mixed"}}
CLASSIFIERS = {  # The family, and changes to its configuration.
    **{f"{name}-labels": (name, _NAMED) for name in KINDS},
    "mean-pooled": ("modernbert", {"classifier_pooling": "mean", "classifier_bias": True}),
    "several": ("roberta", _NAMED | {"problem_type": "multi_label_classification"}),
    "number": ("distilbert", {"num_labels": 1, "problem_type": "regression"}),
    "one-logit": ("bert", {"num_labels": 1}),
}
_scratch = tempfile.TemporaryDirectory()


def new_tokenizer(model_type):
    kind, is_bert = KINDS[model_type], model_type in ("bert", "distilbert", "modernbert")
    special = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"] if is_bert else ["<s>", "<pad>", "</s>", "<unk>"]
    mask = tokenizers.AddedToken("[MASK]" if is_bert else "<mask>", lstrip=True, special=True)
    options = {"vocab_size": 400, "special_tokens": [*special, mask], "show_progress": False}
    if kind == "WordPiece":
        tokenizer = tokenizers.Tokenizer(models.WordPiece(unk_token=special[3]))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder, trainer = decoders.WordPiece(), trainers.WordPieceTrainer(**options)
    elif kind == "BPE":
        tokenizer = tokenizers.Tokenizer(models.BPE())
        tokenizer.normalizer = normalizers.NFC() if is_bert else None
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(initial_alphabet=alphabet, **options)
    else:
        tokenizer = tokenizers.Tokenizer(models.Unigram())
        steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
        tokenizer.decoder = decoders.Metaspace()
        trainer = trainers.UnigramTrainer(unk_token=special[3], **options)
    tokenizer.train_from_iterator([text for text, _ in toys.demo_rows()] + AWKWARD[:1], trainer)
    frame = processors.BertProcessing if is_bert else processors.RobertaProcessing
    tokenizer.post_processor = frame((special[2], 2), (special[0], 0))
    if model_type == "modernbert":
        tokenizer.add_tokens(["   ", "  "])
    return tokenizer, dict(zip(("cls", "pad", "sep", "unk"), special, strict=True))


def _job(folder, model_type, changes=(), **options):
    tokenizer, special = new_tokenizer(model_type)
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    names = ["input_ids", "attention_mask", *["token_type_ids"] * (model_type == "bert")]
    settings = {f"{role}_token": token for role, token in special.items()}
    settings |= {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": names}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    config = {"vocab_size": 410, "hidden_size": 16, "num_hidden_layers": 3, "pad_token_id": 1}
    config |= {"num_attention_heads": 2, "max_position_embeddings": 400}
    config["hidden_dim" if model_type == "distilbert" else "intermediate_size"] = 24
    if model_type == "modernbert":
        config |= {"local_attention": 8, "global_attn_every_n_layers": 2}
    if "roberta" in model_type:
        config["type_vocab_size"] = 1
    job = {"folder": str(folder), "model_type": model_type, "config": config | dict(changes)}
    return ("new_encoder", job | options)


@functools.cache
def saved():
    """Returns the folders' parent and the libraries' answers. torch starts once for all tests."""
    root = Path(_scratch.name)
    jobs = {f"new {name}": _job(root / name, name) for name in KINDS}
    jobs["new pickled"] = _job(root / "pickled", "roberta", pickled=True)
    for name in (*KINDS, "pickled"):
        for ask in ("ids_of", "states_of"):
            jobs[f"{ask} {name}"] = (ask, {"folder": str(root / name), "examples": EXAMPLES})
    prompts = {"prompts": {"query": "query: ", "other": "it "}, "default_prompt_name": "other"}
    texts = [example[0] for example in EXAMPLES]
    for name, encoder, options in (
        ("cls", "bert", {"dense": True}),
        ("max", "modernbert", {"dense": False}),
        ("truncated", "bert", {"dense": True, "truncate_dim": 5, "pooling": "mean"}),
        ("mean", "roberta", {"dense": True, **prompts}),
    ):
        job = {"folder": str(root / name), "encoder": str(root / encoder), "pooling": name}
        jobs[f"new {name}"] = ("new_sentence_encoder", job | options)
        jobs[f"embeddings {name}"] = ("embeddings", {"name": job["folder"], "texts": texts})
    query = {"name": str(root / "mean"), "texts": texts, "prompt_name": "query"}
    jobs["embeddings query"] = ("embeddings", query)
    stripped = [[text.strip() for text in example] for example in EXAMPLES]  # As `predict` does.
    for name, (family, changes) in CLASSIFIERS.items():
        jobs[f"new {name}"] = _job(root / name, family, changes, task="SequenceClassification")
        jobs[f"classify {name}"] = ("classify", {"folder": str(root / name), "examples": stripped})
    cross = {"name": str(root / "one-logit"), "pairs": PAIRS}
    jobs["scores one-logit"] = ("cross_scores", cross)
    saving = {"save_to": str(root / "cross-encoder"), "activation": "Identity"}
    jobs["scores cross-encoder"] = ("cross_scores", cross | saving)
    return root, dict(zip(jobs, toys.ask_peer(list(jobs.values())), strict=True))


def folder(name):
    return saved()[0] / name


def answer(question):
    return saved()[1][question]
