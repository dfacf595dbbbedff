"""One module a command: absl flags, then a frozen dataclass, then one call."""
