"""One frozen dataclass for each command, and the values that released runs assumed."""
