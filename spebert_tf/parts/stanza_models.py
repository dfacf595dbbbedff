"""Chooses among the models that Stanza's `resources.json` lists for a language."""

from collections.abc import Callable, Mapping
from typing import Any

_STEPS = ("tokenize", "mwt", "pos", "lemma", "depparse")
_ALIASES = {"zh": "zh-hans", "no": "nb"}


def language_code(resources: Mapping[str, Any], language: str) -> str:
    """The name of the language's folder, such as sme for se."""
    return str(resources.get(language, {}).get("alias") or _ALIASES.get(language, language))


def processors(
    resources: Mapping[str, Any],
    code: str,
    packages: tuple[str, ...],
    is_at_hand: Callable[[str, str], bool] = lambda step, model: True,
) -> dict[str, str] | None:
    """Each step's model, in the first of `packages` that parses and is at hand.

    Some languages have no lemmatizer. The parser needs one, so words stand in for their lemmas.
    """
    listed = resources.get(code, {})
    for package in packages:
        own = listed.get("packages", {}).get(package, {})
        models = {step: own[step] for step in _STEPS if own.get(step) in listed.get(step, ())}
        if "depparse" in models and all(is_at_hand(*model) for model in models.items()):
            return {"lemma": "identity"} | models
    return None
