"""The child process that calls an export with nothing but tensorflow and tensorflow_text."""

import json
import sys

import tensorflow as tf
import tensorflow_text  # noqa: F401 - registers the tokenizer's operations


def main(folder: str) -> None:
    """Reads a list of (signature, inputs) as JSON, and prints each call's outputs."""
    model = tf.saved_model.load(folder)
    answers = []
    for signature, inputs in json.load(sys.stdin):
        dtype = tf.int32 if signature == "from_ids" else tf.string
        tensors = {name: tf.constant(values, dtype) for name, values in inputs.items()}
        outputs = model.signatures[signature](**tensors)
        answers.append({name: value.numpy().tolist() for name, value in outputs.items()})
    json.dump(answers, sys.stdout, default=bytes.decode)


if __name__ == "__main__":
    main(sys.argv[1])
