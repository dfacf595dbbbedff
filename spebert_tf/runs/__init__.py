"""The run folder, its identity and its result files."""
