"""Writes the embedding of each text as a row of a float32 .npy file."""

from dataclasses import dataclass
from pathlib import Path

from spebert_tf.cli.inputs import ModelFlags, open_input, with_columns
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.options import option
from spebert_tf.inference import tables

ARGUMENTS = "[TEXT...]"


@dataclass(frozen=True, kw_only=True)
class EmbedFlags(ModelFlags):
    output_file: str = option("", "The .npy file to write.")


def run(flags: EmbedFlags, texts: list[str]) -> None:
    if not flags.output_file.endswith(".npy"):
        raise SpebertError("Give an --output_file that ends in .npy.")
    with flags.load() as predictor:
        head = next((head for head in predictor.spec.heads if not head.is_pair), None)
        given = open_input(flags, texts, flags.output_file, head=head)
        table, columns = with_columns(given, flags, pair=False, head=head)
        rows, size = tables.embed_table(predictor, table, columns, Path(flags.output_file))
    print(f"Wrote {rows:,} embeddings of size {size} to {flags.output_file}")
