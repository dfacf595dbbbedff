"""The sentence parts, their ids in records, and the meaning of `--parts`."""

from spebert_tf.core.errors import SpebertError, suggestion

# The order is part of the stored formats: a part's index is its id.
PARTS = ("none", "subject", "predicate", "object", "adverbial", "complement", "attribute")
GROUPS = {"main": (1, 2, 3), "other": (4, 5)}
CONTROLS = ("all", "random", "learned")


def canonical(parts: str) -> str:
    """Checks a `--parts` value and spells it in one way."""
    names = sorted({name.strip().lower() for name in parts.split(",")})
    if len(names) == 1 and names[0] in CONTROLS:
        return names[0]
    for name in names:
        if name not in GROUPS and name not in PARTS:
            raise SpebertError(
                f"--parts={parts}: give a comma list of {', '.join([*GROUPS, *PARTS])}, or one of "
                f"{', '.join(CONTROLS)}.{suggestion(name, [*GROUPS, *PARTS, *CONTROLS])}"
            )
    return ",".join(sorted(names, key=[*GROUPS, *PARTS].index))


def part_ids(parts: str) -> tuple[int, ...]:
    """The ids of the parts that a canonical value pools. `all` and `learned` pool every part."""
    if parts in ("all", "learned"):
        return tuple(range(len(PARTS)))
    groups = [GROUPS.get(name) or (PARTS.index(name),) for name in parts.split(",")]
    return tuple(sorted({part for group in groups for part in group}))
