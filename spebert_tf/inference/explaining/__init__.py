"""Why a model gave its answer: the phrases that support it, and the nearest training rows."""
