"""How each family of encoders on the hub spells its configuration and the names of its weights."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.models.hub.config import BERT_FIELDS, EncoderConfig

_ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu")
_Json = dict[str, Any]


class HeadLayers(NamedTuple):
    """Of a sequence classifier in transformers: its two layers' names, and what is between them."""

    hidden: str
    activation: str
    output: str


@dataclasses.dataclass(frozen=True)
class Family:
    """The differences from BERT.

    Attributes:
        class_name: how the names of its classes in transformers start.
        prefix: of its weights in a model with a task head.
        head: the layers of its sequence classifier.
        keys: its `config.json` key for each of our fields that it names otherwise.
        derive: our fields that follow from its `config.json`, or that it fixes.
        describe: the inverse of `derive`, for the keys that `keys` does not give.
        names: replacements that turn our weights' names into its own, in order.
    """

    class_name: str
    prefix: str
    head: HeadLayers
    keys: Mapping[str, str] = dataclasses.field(default_factory=dict)
    derive: Callable[[_Json], _Json] = lambda stated: {}
    describe: Callable[[EncoderConfig], _Json] = lambda config: {}
    names: Mapping[str, str] = dataclasses.field(default_factory=dict)


def _derive_modernbert(stated: _Json) -> _Json:
    every, count = stated.get("global_attn_every_n_layers", 3), stated.get("num_hidden_layers", 0)
    kinds = stated.get("layer_types") or [
        "sliding_attention" if index % every else "full_attention" for index in range(count)
    ]
    thetas = {
        "full_attention": stated.get("global_rope_theta", 160_000.0),
        "sliding_attention": stated.get("local_rope_theta", 10_000.0),
    }
    for kind, rope in (stated.get("rope_parameters") or {}).items():
        if rope.get("rope_type", "default") != "default":
            raise ValueError(f"rope_type={rope['rope_type']!r} is not supported")
        thetas[kind] = rope["rope_theta"]
    window = stated.get("local_attention", 128) // 2
    return {
        "type_vocab_size": 0,
        "pre_norm": True,
        "rope_thetas": tuple(float(thetas[kind] or thetas["full_attention"]) for kind in kinds),
        "attention_windows": tuple(window if kind == "sliding_attention" else 0 for kind in kinds),
    }


def _describe_modernbert(config: EncoderConfig) -> _Json:
    windows = config.attention_windows
    thetas = dict(zip(map(bool, windows), config.rope_thetas, strict=True))
    return {
        "layer_types": ["sliding_attention" if window else "full_attention" for window in windows],
        "local_attention": 2 * max(windows),
        "global_attn_every_n_layers": [*windows[1:], 0].index(0) + 1,
        "global_rope_theta": thetas.get(False, 160_000.0),
        "local_rope_theta": thetas.get(True, 10_000.0),
        "initializer_cutoff_factor": 2.0,
        "classifier_activation": "gelu",
        "attention_bias": False,
        "norm_bias": False,
    }


_ROBERTA = Family(
    "Roberta",
    "roberta.",
    HeadLayers("classifier.dense", "tanh", "classifier.out_proj"),
    derive=lambda stated: {"position_offset": stated.get("pad_token_id", 1) + 1},
    describe=lambda config: {"pad_token_id": config.position_offset - 1},
)
FAMILIES = {
    "bert": Family("Bert", "bert.", HeadLayers("bert.pooler.dense", "tanh", "classifier")),
    "distilbert": Family(
        "DistilBert",
        "distilbert.",
        HeadLayers("pre_classifier", "relu", "classifier"),
        keys={
            "hidden_size": "dim",
            "num_hidden_layers": "n_layers",
            "num_attention_heads": "n_heads",
            "intermediate_size": "hidden_dim",
            "hidden_act": "activation",
            "hidden_dropout_prob": "dropout",
            "attention_probs_dropout_prob": "attention_dropout",
        },
        derive=lambda stated: {"type_vocab_size": 0, "layer_norm_eps": 1e-12},
        names={
            "encoder.": "transformer.",
            "self.query": "q_lin",
            "self.key": "k_lin",
            "self.value": "v_lin",
            "attention.output.dense": "attention.out_lin",
            "attention.output.LayerNorm": "sa_layer_norm",
            "intermediate.dense": "ffn.lin1",
            "output.dense": "ffn.lin2",
            "output.LayerNorm": "output_layer_norm",
        },
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": dataclasses.replace(_ROBERTA, class_name="XLMRoberta"),
    "mpnet": Family(
        "MPNet",
        "mpnet.",
        _ROBERTA.head,
        derive=lambda stated: {
            "type_vocab_size": 0,
            "position_offset": 2,
            "relative_attention_num_buckets": 32,
        },
        describe=lambda config: {"relative_attention_num_buckets": 32},
        names={
            "self.query": "attn.q",
            "self.key": "attn.k",
            "self.value": "attn.v",
            "attention.output.dense": "attention.attn.o",
            "attention.output.LayerNorm": "attention.LayerNorm",
        },
    ),
    "modernbert": Family(
        "ModernBert",
        "model.",
        HeadLayers("head.dense", "gelu", "classifier"),  # A layer norm follows the activation.
        keys={
            "hidden_act": "hidden_activation",
            "hidden_dropout_prob": "mlp_dropout",
            "attention_probs_dropout_prob": "attention_dropout",
            "layer_norm_eps": "norm_eps",
        },
        derive=_derive_modernbert,
        describe=_describe_modernbert,
        names={
            "word_embeddings": "tok_embeddings",
            "embeddings.LayerNorm": "embeddings.norm",
            "encoder.LayerNorm": "final_norm",
            "encoder.layer.": "layers.",
            **{f"attention.self.{name}": "attn.Wqkv" for name in ("query", "key", "value")},
            "attention.output.dense": "attn.Wo",
            "attention.LayerNorm": "attn_norm",
            "intermediate.LayerNorm": "mlp_norm",
            "intermediate.dense": "mlp.Wi",
            "intermediate.gate": "mlp.Wi",
            "output.dense": "mlp.Wo",
        },
    ),
}
# Keys that change the arithmetic, with the values that we compute. The first is the default.
_SUPPORTED: dict[str, tuple[object, ...]] = {
    "model_type": tuple(FAMILIES),
    "position_embedding_type": ("absolute", "sans_pos"),
    "hidden_act": _ACTIVATIONS,
    "activation": _ACTIVATIONS,
    "hidden_activation": _ACTIVATIONS,
    **dict.fromkeys(("is_decoder", "attention_bias", "mlp_bias", "norm_bias"), (False,)),
    "rope_scaling": (None,),
}


def read_config(path: Path, name: str | None = None) -> EncoderConfig:
    """Reads the hub's `config.json` or Google's `bert_config.json`. Messages call it `name`."""
    stated, subject = files.read_json(path), name or path
    if not isinstance(stated, dict):
        raise SpebertError(f"{subject} is not an encoder's configuration.")
    for key, allowed in _SUPPORTED.items():
        if stated.get(key, allowed[0]) not in allowed:
            raise SpebertError(
                f"{subject} has {key}={stated[key]!r}, which is not supported. Choose a model "
                f"whose {key} is {' or '.join(map(str, allowed))}."
            )
    model_type = stated.get("model_type", "bert")
    family = FAMILIES[model_type]
    keys = _hub_keys(family)
    for field in dataclasses.fields(EncoderConfig):
        if field.default is dataclasses.MISSING and not isinstance(
            stated.get(keys[field.name]), int
        ):
            raise SpebertError(
                f"{subject} is not an encoder's configuration: it lacks {keys[field.name]}."
            )
    try:
        derived = family.derive(stated)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise SpebertError(f"Cannot use the configuration of {subject}: {error}.") from error
    return EncoderConfig(
        **{field: stated[key] for field, key in keys.items() if key in stated} | derived,
        model_type=model_type,
    )


def hub_config(config: EncoderConfig) -> _Json:
    """The inverse of `read_config`, with the keys that text-embeddings-inference insists on."""
    family = FAMILIES[config.model_type]
    shared = {key: getattr(config, field) for field, key in _hub_keys(family).items()}
    usual = {"model_type": config.model_type, "initializer_range": 0.02}
    return usual | shared | family.describe(config)


def hub_names(config: EncoderConfig) -> dict[str, list[str]]:
    """Each weight's name on the hub, with the names of ours that are stacked in it."""
    stacked: dict[str, list[str]] = {}
    for ours in config.weight_shapes():
        name = ours
        for old, new in FAMILIES[config.model_type].names.items():
            name = name.replace(old, new)
        stacked.setdefault(name, []).append(ours)
    return stacked


def _hub_keys(family: Family) -> dict[str, str]:
    return {field: family.keys.get(field, field) for field in BERT_FIELDS}
