"""Chooses a parser and its rules, and gives the words of a text their parts."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import NamedTuple

from spebert_tf.core.errors import SpebertError, some
from spebert_tf.core.settings.groups import ParserSettings
from spebert_tf.text.parts import fetch, installed
from spebert_tf.text.parts.conllu import ConlluParser
from spebert_tf.text.parts.process import ProcessParser
from spebert_tf.text.parts.rules import Rules, built_in_rules, find_rules, has_rules
from spebert_tf.text.parts.tree import Parser, ParserInfo, label_set

_log = logging.getLogger(__name__)


class PartSpan(NamedTuple):
    """A parser's word, by character offsets."""

    start: int
    end: int
    part: int


@dataclasses.dataclass(frozen=True)
class PartExtractor:
    parser: Parser
    rules: Rules

    def extract(
        self, texts: Sequence[str], needed: Sequence[int] | None = None
    ) -> list[list[PartSpan]]:
        """The words of each text, or at least those of its first `needed` characters."""
        trees = self.parser.parse(
            texts, [len(text) for text in texts] if needed is None else needed
        )
        return [
            [
                PartSpan(word.start, word.end, part)
                for word, part in zip(tree, self.rules.label(tree), strict=True)
                if not text[word.start : word.end].isspace()  # spaCy makes words of extra spaces.
            ]
            for text, tree in zip(texts, trees, strict=True)
        ]


def find_parser(parser: str, language: str, *, own_rules: bool = False) -> installed.Installed:
    """A model on this machine, or a newly fetched one. A named parser never falls back.

    Unless the caller has its `own_rules`, a model without a table of parts is not considered.
    """
    allowed = ["stanza", "spacy"] if parser == "auto" else [parser]
    if not own_rules:
        built_in_rules(label_set(allowed[0], language))
        allowed = [name for name in allowed if has_rules(label_set(name, language))]
    on_disk = ["stanza"] if parser == "auto" and fetch.chosen_source() == "stanza" else allowed
    model = next(filter(None, (installed.find_installed(name, language) for name in on_disk)), None)
    model = model or fetch.fetch_parser(allowed, language)
    fallback = "" if model.info.name == allowed[0] else ", since no Stanza model is installed"
    _log.info("Parser: %s%s", model.info, fallback)
    return model


def open_extractor(
    settings: ParserSettings, language: str, *, cached: bool = True
) -> PartExtractor:
    """The extractor that the settings ask for."""
    if settings.parses:
        parses = ConlluParser(settings.parses, language)
        rules = find_rules(settings.part_rules, parses.info)
        unknown = sorted(relation for relation in parses.relations if not rules.lookup(relation))
        if unknown and not settings.part_rules:
            raise SpebertError(
                f"--parses={settings.parses} has relations outside Universal Dependencies v2: "
                f"{some(unknown)}. Give a table for its label set with --part_rules."
            )
        return PartExtractor(parses, rules)
    info, folder = find_parser(settings.parser, language, own_rules=bool(settings.part_rules))
    return PartExtractor(
        ProcessParser(info, folder, cached=cached), find_rules(settings.part_rules, info)
    )


def reopen_extractor(
    trained: ParserInfo, rules: Rules, parser: str, parses: str | None
) -> PartExtractor:
    """The extractor for a trained model: its own parser, unless the caller names another.

    Texts to predict stay out of the parse cache.
    """
    if parses:
        chosen: Parser = ConlluParser(parses, trained.language)
    else:
        name = trained.name if parser == "auto" else parser
        language = trained.language.removesuffix("-hans")
        if name == "conllu":
            raise SpebertError(
                "This model was trained on CoNLL-U trees. Give --parses for the new texts, or "
                "choose --parser=stanza or --parser=builtin."
            )
        model = installed.find_installed(name, language, trained)
        if model is None:
            raise SpebertError(
                f"This model was trained with the parser {trained}, and no {name} model for "
                f"{language} is installed. Run `spebert download --parser={name} "
                f"--language={language}`, or pass --parser=builtin, which needs none."
            )
        chosen = ProcessParser(model.info, model.folder, cached=False)
    if chosen.info != trained and not chosen.info.name == trained.name == "conllu":
        _log.warning("The model was trained with %s; parsing with %s", trained, chosen.info)
    same_labels = chosen.info.label_set == trained.label_set
    return PartExtractor(chosen, rules if same_labels else built_in_rules(chosen.info.label_set))
