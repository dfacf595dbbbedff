"""The kinds of question. Each has its own reading, link, scores, promise and columns."""
