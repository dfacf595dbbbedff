"""The texts that fix int8's ranges.

The large channels of a norm's output belong to the weights and to the special tokens, not to a
topic. So the bundled sentences and random tokens serve every model, and an export holds nothing of
its user's texts.
"""

import importlib.resources
from pathlib import Path

import numpy as np

from spebert_tf.models.onnx import runtime
from spebert_tf.models.stored.spec import ModelSpec
from spebert_tf.text.batches import by_length
from spebert_tf.text.features import Featurizer, Tokens
from spebert_tf.text.vocabulary import Vocabulary

_RANDOM_LENGTHS = (*[1, 2, 4, 8, 16] * 4, 32, 64, 128, 256)
_OTHER_KINDS = (
    "",
    "Why was I charged $1,250.99 on 03/11/2024?",
    "@sam lol NO WAY!!! :) #monday https://example.com/a?b=1",
    "Die Lieferung kam zu spät. Le colis est arrivé. Посылка пришла. 包裹到了。",
)


def largest_outputs(graph: Path, spec: ModelSpec, vocabulary: Vocabulary) -> list[np.ndarray]:
    """Each output's largest values over the calibration texts."""
    sequences = _sequences(spec, vocabulary)
    session = runtime.open_session(graph, runtime.thread_count())
    batches = [
        session.run(None, runtime.padded([sequences[index] for index in group]))
        for group in by_length([len(tokens.input_ids) for tokens in sequences], 512, None)
    ]
    return [np.max(values, axis=0) for values in zip(*batches, strict=True)]


def sample_texts() -> list[str]:
    demo = importlib.resources.files("spebert_tf.data") / "demo" / "dev.tsv"
    texts = [line.split("\t")[0] for line in demo.read_text("utf-8").splitlines()[1:]]
    return [*texts, " ".join(texts), *_OTHER_KINDS]


def _sequences(spec: ModelSpec, vocabulary: Vocabulary) -> list[Tokens]:
    random = np.random.default_rng(0)
    noise = [random.integers(vocabulary.size, size=n).tolist() for n in _RANDOM_LENGTHS]
    texts = [*sample_texts(), *vocabulary.tokenizer.decode_batch(noise)]
    length = spec.windows.length if spec.windows else min(spec.max_seq_length, 512)
    featurizer = Featurizer(vocabulary, length, spec.pair_encoding, None)
    encoded = featurizer.encode([(text,) for text in texts])
    if any(head.is_pair for head in spec.heads) and spec.pair_encoding == "joint":
        encoded += featurizer.encode([(text, texts[i - i % 2]) for i, text in enumerate(texts)])
    return [example.sequences[0] for example in encoded]
