"""The child process that runs a parser: a JSON list of texts in, a JSON list of trees out.

It never imports TensorFlow, which is reported to crash beside the torch that Stanza brings.
"""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from spebert_tf.core import files
from spebert_tf.text.parts import installed
from spebert_tf.text.parts.tree import Tree, Word

_Parse = Callable[[list[str]], list[Tree]]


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


def _stanza(folder: str, language: str) -> _Parse:
    import stanza

    def is_at_hand(step: str, model: str) -> bool:
        return Path(folder, language, step, f"{model}.pt").is_file()

    resources = files.read_json(Path(folder, "resources.json"))
    packages = ("default", "default_fast", *resources[language].get("packages", ()))
    processors = installed.processors(resources, language, packages, is_at_hand)
    if processors is None:
        sys.exit(f"no package of {language} has all its models from tokenize to depparse")
    pipeline = stanza.Pipeline(
        language,
        dir=folder,
        package=None,
        processors=processors,
        use_gpu=False,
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

    stanza.resources.common.download_resources_json(folder)
    resources = files.read_json(Path(folder, "resources.json"))
    code = installed.language_code(resources, language)
    # The fast package leaves out the character language models, which take most of the time.
    processors = installed.processors(resources, code, ("default_fast", "default"))
    if processors is None:
        sys.exit("it has no dependency parser for this language")
    models = {step: model for step, model in processors.items() if model != "identity"}
    stanza.download(code, model_dir=folder, package=None, processors=models, download_json=False)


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
