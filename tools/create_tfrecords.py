#!/usr/bin/env python3
"""The same as `spebert records`; --help lists the flags."""

import importlib.util
import sys

if __name__ == "__main__":
    if importlib.util.find_spec("tensorflow_text") is None:
        print("Run `make setup` once, then `source .venv/bin/activate`.", file=sys.stderr)
        sys.exit(2)
    from spebert_tf.cli.main import main

    main("records")
