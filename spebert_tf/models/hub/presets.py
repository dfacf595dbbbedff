"""The encoders that have a short name, and those of them that a file's rows choose among."""

from typing import NamedTuple

PAPER_LEARNING_RATE = 2e-5
_ENGLISH, _OTHERS = ("en",), ("*",)


class Preset(NamedTuple):
    """Runs and projects store a preset's name, so what a name means never changes.

    Attributes:
        prompt: goes before every text.
        layers: it stops after so many.
        tuned_layers: `train` fine-tunes only so many, from the top.
        languages: those for which it is tried. "*" is any that no preset names.
        cost: its arithmetic for a token, over minilm's. It is set where `train` may pick it.
    """

    hub_name: str
    do_lower_case: bool = True
    learning_rate: float = PAPER_LEARNING_RATE
    in_paper: bool = False  # SpeBERT's recipe then uses the paper's optimiser.
    prompt: str = ""
    layers: int | None = None
    tuned_layers: int | None = None
    languages: tuple[str, ...] = ()
    cost: float = 1.0
    licence: str = "apache-2.0"


_E5 = Preset(
    "intfloat/e5-small-v2",
    learning_rate=1e-4,
    prompt="query: ",
    licence="mit",
    tuned_layers=6,
    languages=_ENGLISH,
    cost=2.0,
)
_MULTILINGUAL = Preset(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    do_lower_case=False,
    learning_rate=1e-4,
    languages=_OTHERS,
    cost=2.0,
)
PRESETS = {
    "tiny": Preset("google/bert_uncased_L-2_H-128_A-2", learning_rate=3e-4),
    "minilm": Preset(
        "sentence-transformers/all-MiniLM-L6-v2", learning_rate=1e-4, languages=_ENGLISH
    ),
    "e5-10": _E5._replace(layers=10, cost=10 / 6),
    "e5": _E5,
    # Not minilm's learning rate: stored runs that gave its hub name have the paper's.
    "minilm12": Preset("sentence-transformers/all-MiniLM-L12-v2"),
    "mpnet": Preset("sentence-transformers/all-mpnet-base-v2", cost=8.0),
    "multilingual-minilm-10": _MULTILINGUAL._replace(layers=10, cost=10 / 6),
    "multilingual-minilm": _MULTILINGUAL,
    "base": Preset("google-bert/bert-base-uncased", in_paper=True),
    "large": Preset("google-bert/bert-large-uncased", in_paper=True),
    # The hub's copy says that it is cased, but Google trained it on lower-cased text.
    "chinese": Preset("google-bert/bert-base-chinese", in_paper=True),
    "multilingual": Preset("google-bert/bert-base-multilingual-cased", do_lower_case=False),
}


def default_encoder(language: str) -> str:
    return {"en": "base", "zh": "chinese"}.get(language.split("-")[0], "multilingual")


def pair_encoder(language: str) -> str:
    """The small one that was pretrained to say how alike two texts are."""
    return "minilm" if language.split("-")[0] == "en" else "multilingual-minilm"


def encoders_for(language: str) -> list[str]:
    """Those to choose among, the fastest first."""
    by_cost = sorted(PRESETS.items(), key=lambda row: row[1].cost)
    own, others = (
        [name for name, preset in by_cost if code in preset.languages]
        for code in (language.split("-")[0], *_OTHERS)
    )
    return own or others


def find_preset(name: str) -> Preset | None:
    """The preset with this short name or hub name, at any revision.

    A hub name means the model as it was published, so it finds no preset that alters it.
    """
    name = name.partition("@")[0]
    plain = (preset for preset in PRESETS.values() if not (preset.prompt or preset.layers))
    return PRESETS.get(name) or next((p for p in plain if p.hub_name == name), None)
