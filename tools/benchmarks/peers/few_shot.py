"""The peers of `spebert train`.

    python few_shot.py PEER ENCODER TRAIN TEST SEED [MOST_STEPS [BFLOAT16]]

It prints the test predictions and the seconds to a trained model, as JSON. It needs
only `pip install setfit`, which may be in an environment of its own.
"""

import csv
import json
import math
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

ENCODERS = {  # Each with its prompt.
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", ""),
    "e5": ("intfloat/e5-small-v2", "query: "),
}
Predict = Callable[[list[str]], list[Any]]


def probe(encoder: str, texts: list[str], cells: list[str], column: str, seed: int) -> Predict:
    """Frozen embeddings and a linear model, whose penalty scikit-learn cross-validates."""
    import sentence_transformers
    from sklearn import linear_model, multiclass, preprocessing

    encode = sentence_transformers.SentenceTransformer(encoder, device="cpu").encode
    if column == "score":
        ridge = linear_model.RidgeCV([0.1, 0.3, 1, 3, 10, 30])
        ridge.fit(encode(texts), list(map(float, cells)))
        return lambda new: list(ridge.predict(encode(new)).astype(float))
    if column == "labels":
        sets = preprocessing.MultiLabelBinarizer()
        each = multiclass.OneVsRestClassifier(linear_model.LogisticRegression(C=10, max_iter=1000))
        each.fit(encode(texts), sets.fit_transform([cell.split("|") for cell in cells]))
        # At the usual 0.5 the rare labels are never predicted.
        return lambda new: list(sets.inverse_transform(each.predict_proba(encode(new)) > 0.2))
    # Each label's name is one more row. e5's vectors lie close together, so C must go high.
    names = sorted(set(cells)) if not any(map(str.isdigit, "".join(cells))) else []
    named = [dict(ENCODERS.values())[encoder] + name.replace("_", " ") for name in names]
    model = linear_model.LogisticRegressionCV(
        Cs=[1, 10, 100, 1000], cv=3, max_iter=1000, scoring="neg_log_loss"
    )
    model.fit(encode(texts + named), cells + names)
    return lambda new: list(map(str, model.predict(encode(new))))


def setfit(
    encoder: str,
    texts: list[str],
    cells: list[str],
    column: str,
    seed: int,
    most: int = 0,
    bfloat16: int = 0,
) -> Predict:
    """The paper's 20 pairs of each kind for a row. The default grows with the rows squared.

    With `most`, it takes that many steps at most and skips padding, so its time is not SetFit's.
    It may then also multiply in bfloat16 while it trains.
    """
    import datasets
    import setfit as library

    model = library.SetFitModel.from_pretrained(encoder, device="cpu")
    if most:
        _skip_padding(model.model_body[0].auto_model, bfloat16=bool(bfloat16))
    names = sorted(set(cells))
    rows = datasets.Dataset.from_dict({"text": texts, "label": list(map(names.index, cells))})
    with tempfile.TemporaryDirectory() as scratch:
        arguments = library.TrainingArguments(
            output_dir=scratch, num_iterations=20, seed=seed, save_strategy="no", report_to="none"
        )
        iterations = most * arguments.embedding_batch_size / (2 * len(texts))
        if 0 < iterations < arguments.num_iterations:  # Left at 20, it would repeat its pairs.
            arguments.max_steps, arguments.num_iterations = most, math.ceil(iterations)
        library.Trainer(model=model, args=arguments, train_dataset=rows).train()
    return lambda new: [names[int(index)] for index in model.predict(new)]


def _skip_padding(bert: Any, *, bfloat16: bool) -> None:
    """Runs a batch's real tokens as one sequence, and pads them again for attention alone.

    The result is the same, and padding is about half of a SetFit step.
    """
    import torch
    import transformers

    padded_forward, real = bert.forward, torch.empty(0)

    def pad(tokens: torch.Tensor) -> torch.Tensor:
        return tokens.new_zeros(*real.shape, *tokens.shape[1:]).index_put((real,), tokens)

    def attend(_: Any, *qkv_mask: torch.Tensor, dropout: float, **__: Any) -> Any:
        query, key, value = (pad(x[0].transpose(0, 1)).transpose(1, 2) for x in qkv_mask[:3])
        mixed = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, real[:, None, None], dropout
        )
        return mixed.transpose(1, 2)[real][None], None

    def forward(input_ids: torch.Tensor, attention_mask: torch.Tensor, **_: Any) -> Any:
        nonlocal real
        real = attention_mask.bool()
        ids, positions = input_ids[real][None], real.nonzero()[None, :, 1]
        types = torch.zeros_like(ids)
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16 and bert.training):
            output = padded_forward(ids, token_type_ids=types, position_ids=positions)
        output.last_hidden_state = pad(output.last_hidden_state[0])
        return output

    transformers.AttentionInterface.register("unpadded", attend)
    bert.set_attn_implementation("unpadded")
    bert.forward = forward


def _read(path: str, prompt: str) -> tuple[list[str], list[str], str]:
    with open(path, newline="", encoding="utf-8") as file:
        (_, column), *rows = csv.reader(file)
    return [prompt + text for text, _ in rows], [cell for _, cell in rows], column


def main(peer: str, encoder: str, train: str, test: str, *numbers: str) -> None:
    started, (hub_name, prompt) = time.perf_counter(), ENCODERS[encoder]
    fit: Callable[..., Predict] = probe if peer == "probe" else setfit
    predict = fit(hub_name, *_read(train, prompt), *map(int, numbers))
    seconds = time.perf_counter() - started
    print(json.dumps({"seconds": seconds, "predictions": predict(_read(test, prompt)[0])}))


if __name__ == "__main__":
    main(*sys.argv[1:])
