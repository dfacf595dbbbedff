"""The sizes past which an input is refused, so that a bad file fails fast."""

from spebert_tf.core.errors import SpebertError

MAX_TEXT_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 16_000_000
MAX_JSON_DEPTH = 100
MAX_UNPACKED_BYTES = 2**30


def too_long(place: str) -> SpebertError:
    return SpebertError(
        f"{place}: a text is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters. "
        "Shorten it; only its start would reach the model."
    )


def check_unpacked_size(name: str, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise SpebertError(
            f"{name} unpacks to more than the limit of {MAX_UNPACKED_BYTES / 2**20:,.0f} MiB. "
            "Save it as plain CSV or JSON Lines, which have no size limit."
        )
