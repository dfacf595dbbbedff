import json
from pathlib import Path

import pytest

from spebert_tf import SpebertError
from spebert_tf.core.settings.groups import ParserSettings
from spebert_tf.text.features import align
from spebert_tf.text.parts.extractor import open_extractor
from spebert_tf.text.parts.names import GROUPS, PARTS, canonical, part_ids
from spebert_tf.text.parts.rules import Rules, built_in_rules
from spebert_tf.text.parts.tree import Word, label_set

CONLLU = """\
# text = The grain was terrible
1 The the DET _ _ 2 det _ _
2 grain grain NOUN _ _ 4 nsubj _ _
3 was be AUX _ _ 4 cop _ _
4 terrible terrible ADJ _ _ 0 root _ _

1 Ann _ PROPN _ _ 6 nsubj:outer _ _
2 and _ CCONJ _ _ 3 cc _ _
3 #bob _ PROPN _ _ 1 conj _ _
4-5 don't _ _ _ _ _ _ _ _
4 do _ AUX _ _ 6 aux _ _
5 n't _ PART _ _ 6 advmod _ _
6 eat _ VERB _ _ 0 root _ _
6.1 eat _ VERB _ _ _ _ _ _
7 old _ ADJ _ _ 9 amod _ _
8 rye _ NOUN _ _ 9 compound _ _
9 bread _ NOUN _ _ 6 obj _ _
"""


def write_conllu(tmp_path, content=CONLLU):
    lines = (
        line if line.startswith("# ") else line.replace(" ", "\t") for line in content.splitlines()
    )
    (tmp_path / "trees.conllu").write_text("\n".join(lines) + "\n")
    return tmp_path / "trees.conllu"


def parts_of(text, language="en", **settings):
    (words,) = open_extractor(ParserSettings(**settings), language).extract([text])
    return [(text[start:end], PARTS[part]) for start, end, part in words]


GRAIN = [("The", "none"), ("grain", "subject"), ("was", "predicate"), ("terrible", "complement")]


def test_the_papers_example_by_spacy(spacy):
    assert parts_of("The grain was terrible", parser="spacy") == GRAIN


def test_spacys_prepositions_follow_what_they_hang_on(spacy):
    found = dict(parts_of("She put the lid of the box on the table.", parser="spacy"))
    assert [found[w] for w in ("lid", "of", "box", "table")] == [
        "object",
        "none",
        "attribute",
        "adverbial",
    ]


def test_conllu_is_matched_by_text_across_sentences_and_spacing(tmp_path):
    found = parts_of(
        "Ann and #bob  don't eat old rye bread The grain was terrible",
        parses=write_conllu(tmp_path),
    )
    assert found[9:] == GRAIN
    assert [word for word, _ in found[3:5]] == ["do", "n't"]
    assert [part for _, part in found[:9]] == [
        "subject", "none", "subject", "predicate", "adverbial", "predicate", "attribute",
        "object", "object",
    ]  # fmt: skip


def test_a_text_that_conllu_lacks_is_an_error(tmp_path):
    with pytest.raises(SpebertError, match="no tree for the text 'The grain'"):
        parts_of("The grain", parses=write_conllu(tmp_path))


def test_a_broken_conllu_line_is_named(tmp_path):
    with pytest.raises(SpebertError, match="line 3"):
        parts_of("x", parses=write_conllu(tmp_path, CONLLU.replace("4 nsubj _", "40 nsubj _")))


def test_an_unknown_label_set_needs_the_users_table(tmp_path):
    parses = write_conllu(tmp_path, CONLLU.replace("4 nsubj _", "4 SB _"))
    with pytest.raises(SpebertError, match=r"sb\. Give a table.*--part_rules"):
        parts_of("The grain was terrible", parses=parses)
    (tmp_path / "rules.json").write_text(json.dumps({"SB": "object", "det": "head"}))
    found = parts_of("The grain was terrible", parses=parses, part_rules=tmp_path / "rules.json")
    assert [part for _, part in found] == ["object", "object", "none", "none"]
    with pytest.raises(SpebertError, match="label set spacy_mk"):
        parts_of("Zdravo", "mk", parser="spacy")


def test_german_parts_fall_on_the_words_that_they_do_in_english():
    # Die alte Frau hat Brot und Käse in der Stadt gekauft, as TIGER annotates it.
    tiger = [
        ("DET", "nk", 2, "none"), ("ADJ", "nk", 2, "attribute"), ("NOUN", "sb", 3, "subject"),
        ("AUX", "root", -1, "predicate"), ("NOUN", "oa", 10, "object"), ("CCONJ", "cd", 4, "none"),
        ("NOUN", "cj", 5, "object"), ("ADP", "mo", 10, "none"), ("DET", "nk", 9, "none"),
        ("NOUN", "nk", 7, "adverbial"), ("VERB", "oc", 3, "predicate"),
    ]  # fmt: skip
    rules = Rules.from_json(built_in_rules(label_set("spacy", "de")).to_json(), Path("stored"))
    parts = rules.label([Word(0, 0, *word[:3]) for word in tiger])
    assert [PARTS[part] for part in parts] == [word[3] for word in tiger]
    assert label_set("spacy", "fr") == label_set("stanza", "de") == "ud"


def test_parts_flag_values():
    assert canonical("Attribute, other") == "other,attribute"
    assert [PARTS[i] for i in part_ids("other,attribute")] == [
        "adverbial",
        "complement",
        "attribute",
    ]
    with pytest.raises(SpebertError, match="Did you mean subject"):
        canonical("subjct")


@pytest.mark.parametrize(
    ("language", "name", "floor"), [("en", "en_ewt", 0.89), ("zh", "zh_gsdsimp", 0.7)]
)
def test_spacy_agrees_with_the_gold_treebank(language, name, floor, data_dir, spacy):
    path = data_dir / "ud" / f"{name}-ud-dev.conllu"
    texts = [line[9:] for line in path.read_text().split("\n") if line.startswith("# text = ")]
    gold = open_extractor(ParserSettings(parses=path), language)
    guessed = open_extractor(ParserSettings(parser="spacy"), language).extract(texts)
    group = {part: name for name, parts in GROUPS.items() for part in parts}
    agreements = []
    for tree, guess in zip(gold.parser.parse(texts, []), guessed, strict=True):
        found = align([word[:2] for word in tree], guess)
        for word, expected, part in zip(tree, gold.rules.label(tree), found, strict=True):
            if word.pos != "PUNCT":
                agreements.append(group.get(expected) == group.get(part))
    print(f"{language}: {sum(agreements) / len(agreements):.4f} of {len(agreements)} words")
    assert sum(agreements) / len(agreements) >= floor
