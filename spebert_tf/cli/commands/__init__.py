"""One module a command: its `Flags`, and `run`."""
