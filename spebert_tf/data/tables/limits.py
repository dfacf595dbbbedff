"""The sizes past which an input is refused, so that a bad file fails fast."""

from spebert_tf.core.errors import SpebertError

MAX_TEXT_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 16_000_000
LONG_VALUE = 1000  # Bytes. Labels and the like repeat freely, but longer values add up.
CELL_BYTES, OBJECT_BYTES = 8, 64  # In memory, however little they hold.
MAX_JSON_DEPTH = 100
MAX_UNPACKED_BYTES = 2**30
LEAST_ALLOWANCE = 2**26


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


def check_expansion(what: str, size: int, packed: int, *, streams: bool = False) -> None:
    """What is held in memory may be large only if its file is: `packed` is the file's size.

    What `streams` in small pieces, and only training holds, gets more room.
    """
    if size > (most := max(MAX_UNPACKED_BYTES if streams else LEAST_ALLOWANCE, 100 * packed)):
        raise SpebertError(
            f"{what} unpacks to more than {most / 2**20:,.0f} MiB, the limit for a file of "
            f"{packed:,} bytes. If that is meant, save it as plain CSV or JSON Lines."
        )
