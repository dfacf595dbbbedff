"""`spebert ask`: labels from an LLM."""
