"""Reference answers from the PyTorch libraries: a JSON list of jobs in, a list of answers out."""

import json
import sys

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


def embeddings(name, texts):
    import sentence_transformers

    return sentence_transformers.SentenceTransformer(name, device="cpu").encode(texts).tolist()


if __name__ == "__main__":
    with torch.no_grad():
        json.dump([globals()[name](**job) for name, job in json.load(sys.stdin)], sys.stdout)
