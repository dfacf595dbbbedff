"""Has an LLM label a file, and writes the file's columns with one more, machine_label.

Each answer is kept as it comes. The same command goes on after a stop, and pays for no text twice.
"""

from spebert_tf.apps.ask.settings import AskSettings
from spebert_tf.core.errors import SpebertError, printable

ARGUMENTS = "FILE"


def run(flags: AskSettings, files: list[str]) -> None:
    if len(files) != 1:
        raise SpebertError("Give one file. Labels go in one flag, as --labels='refund,late order'.")
    from spebert_tf.apps.ask.api import ask_table

    result = ask_table(files[0], flags, prints=True)
    if flags.dry_run:
        for message in result["messages"]:
            print(printable(f"[{message['role']}]\n{message['content']}\n"))
        print(
            f"{result['selected']:,} of {result['rows']:,} rows would be labelled, with "
            f"{result['new_texts']:,} requests and about {result['estimated_tokens']:,} input "
            "tokens. Nothing was sent."
        )
