"""The `spebert` program: absl flags, then a frozen dataclass, then one call."""
