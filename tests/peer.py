"""Reference answers from the PyTorch libraries: a JSON list of jobs in, a list of answers out."""

import ast
import contextlib
import io
import json
import re
import sys
from pathlib import Path

import torch
import transformers


def token_ids(folder, lower, examples, length):
    tokenizer = transformers.BertTokenizer.from_pretrained(folder, do_lower_case=lower)
    columns = [list(column) for column in zip(*examples, strict=True)]
    return tokenizer(*columns, truncation=bool(length), max_length=length)["input_ids"]


def states(folder, sequences):
    model = transformers.BertModel.from_pretrained(folder).eval()
    outputs = [
        model(input_ids=torch.tensor([ids]), token_type_ids=torch.tensor([segments]))
        for ids, segments in sequences
    ]
    return [(o.last_hidden_state[0].tolist(), o.pooler_output[0].tolist()) for o in outputs]


def ids_of(folder, examples):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return tokenizer([e[0] if len(e) == 1 else tuple(e) for e in examples])["input_ids"]


def states_of(folder, examples):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder).eval()
    return [
        model(**tokenizer(*example, return_tensors="pt")).last_hidden_state[0].tolist()
        for example in examples
    ]


def new_encoder(folder, model_type, config, pickled=False, task="MaskedLM"):
    """Saves a model with random weights beside the folder's tokenizer."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **config)
    model = getattr(transformers, f"AutoModelFor{task}").from_config(config)
    for name, weight in model.named_parameters():
        weight.normal_("norm" in name.lower() and "bias" not in name, 0.2)
    if pickled:
        config.save_pretrained(folder)
        torch.save(model.state_dict(), f"{folder}/pytorch_model.bin")
    else:
        model.save_pretrained(folder)


def new_sentence_encoder(folder, encoder, pooling, dense, **options):
    from sentence_transformers import SentenceTransformer, models

    torch.manual_seed(0)
    modules = [models.Transformer(encoder, max_seq_length=20), models.Pooling(16, pooling)]
    if dense:
        modules += [models.Dense(16, 12), models.Dense(12, 8, False, torch.nn.Identity())]
        modules += [models.Normalize()]
    SentenceTransformer(modules=modules, device="cpu", **options).save(folder)


def embeddings(name, texts, save_to=None, **options):
    import sentence_transformers

    model = sentence_transformers.SentenceTransformer(name, device="cpu")
    if save_to:
        model.save(save_to, create_model_card=False)
    return model.encode(texts, **options).tolist()


def classify(folder, examples):
    """Each label's score, by transformers' pipeline."""
    options = {"device": "cpu", "top_k": None, "truncation": True}
    pipeline = transformers.pipeline("text-classification", folder, **options)
    inputs = [dict(zip(("text", "text_pair"), example, strict=False)) for example in examples]
    return [{row["label"]: row["score"] for row in rows} for rows in pipeline(inputs)]


def refuses_to_classify(folder):
    try:
        transformers.pipeline("text-classification", folder, device="cpu")
    except ValueError:
        return True
    return False


def printed_by_card(folder):
    code = re.search(r"```python\n(.*?)```", Path(folder, "README.md").read_text(), re.S)[1]
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, {})
    return ast.literal_eval(printed.getvalue())


def cross_scores(name, pairs, save_to=None, activation=None):
    import sentence_transformers

    function = activation and getattr(torch.nn, activation)()
    model = sentence_transformers.CrossEncoder(name, device="cpu", activation_fn=function)
    if save_to:
        model.save(save_to, create_model_card=False)
    return model.predict(pairs).tolist()


if __name__ == "__main__":
    with torch.no_grad():
        json.dump([globals()[name](**job) for name, job in json.load(sys.stdin)], sys.stdout)
