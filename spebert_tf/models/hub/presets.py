"""The encoders that have a short name."""

from typing import NamedTuple

PAPER_LEARNING_RATE = 2e-5


class Preset(NamedTuple):
    hub_name: str
    do_lower_case: bool = True
    learning_rate: float = PAPER_LEARNING_RATE
    in_paper: bool = False  # SpeBERT's recipe then uses the paper's optimiser.


PRESETS = {
    "tiny": Preset("google/bert_uncased_L-2_H-128_A-2", learning_rate=3e-4),
    "minilm": Preset("sentence-transformers/all-MiniLM-L6-v2", learning_rate=1e-4),
    # Not minilm's learning rate: stored runs that gave its hub name have the paper's.
    "minilm12": Preset("sentence-transformers/all-MiniLM-L12-v2"),
    "mpnet": Preset("sentence-transformers/all-mpnet-base-v2"),
    "multilingual-minilm": Preset(
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        do_lower_case=False,
        learning_rate=1e-4,
    ),
    "base": Preset("google-bert/bert-base-uncased", in_paper=True),
    "large": Preset("google-bert/bert-large-uncased", in_paper=True),
    # The hub's copy says that it is cased, but Google trained it on lower-cased text.
    "chinese": Preset("google-bert/bert-base-chinese", in_paper=True),
    "multilingual": Preset("google-bert/bert-base-multilingual-cased", do_lower_case=False),
}


def default_encoder(language: str) -> str:
    return {"en": "base", "zh": "chinese"}.get(language.split("-")[0], "multilingual")


def find_preset(name: str) -> Preset | None:
    """The preset with this short name or hub name, at any revision."""
    name = name.partition("@")[0]
    return PRESETS.get(name) or next((p for p in PRESETS.values() if p.hub_name == name), None)
