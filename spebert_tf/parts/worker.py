"""The child process that runs a parser: a JSON list of texts in, a JSON list of trees out.

It never imports TensorFlow, which is reported to crash beside the torch that Stanza brings.
"""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

from spebert_tf.parts.tree import Tree, Word

_Parse = Callable[[list[str]], list[Tree]]
_STANZA_STEPS = ("tokenize", "mwt", "pos", "lemma", "depparse")


def _spacy(folder: str, language: str) -> _Parse:
    sys.modules["torch"] = None  # type: ignore[assignment]  # spaCy would import it for nothing.
    import spacy

    pipeline = spacy.load(folder, exclude=["ner", "lemmatizer"])

    def tree(document: Any) -> Tree:
        return [
            Word(t.idx, t.idx + len(t), t.pos_, t.dep_.lower(), -1 if t.head.i == t.i else t.head.i)
            for t in document
        ]

    return lambda texts: [tree(document) for document in pipeline.pipe(texts)]


def _stanza_steps(folder: str, language: str) -> str:
    return ",".join(s for s in _STANZA_STEPS if os.path.isdir(os.path.join(folder, language, s)))


def _stanza(folder: str, language: str) -> _Parse:
    import stanza

    pipeline = stanza.Pipeline(
        language,
        dir=folder,
        processors=_stanza_steps(folder, language),
        download_method=None,  # Anything else calls the network, without a time-out.
        logging_level="ERROR",
    )

    def tree(document: Any) -> Tree:
        words: Tree = []
        for sentence in document.sentences:
            first = len(words)  # Heads count from 1 in each sentence.
            for word in sentence.words:
                placed = word if word.start_char is not None else word.parent
                head = first + word.head - 1 if word.head else -1
                words.append(Word(placed.start_char, placed.end_char, word.upos, word.deprel, head))
        return words

    return lambda texts: [tree(document) for document in pipeline.bulk_process(texts)]


def _download_stanza(folder: str, language: str) -> None:
    import stanza

    # Stanza adds mwt by itself for the languages that have it.
    stanza.download(language, model_dir=folder, processors="tokenize,pos,lemma,depparse")


def main(job: str, folder: str, language: str) -> None:
    if job == "download_stanza":
        _download_stanza(folder, language)
        return
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints must not reach the replies.
    parse = {"spacy": _spacy, "stanza": _stanza}[job](folder, language)
    for line in sys.stdin:  # Ends with the parent, however that ends.
        print(json.dumps(parse(json.loads(line))), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
