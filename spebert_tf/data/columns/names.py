"""The usual names of columns, as `name_key` spells them. The first outranks the rest."""

from collections.abc import Iterable

_STEMS = ("text", "sentence", "sent", "question", "s")
FIRST_TEXT = (*(stem + end for stem in _STEMS for end in "1a"), "premise")
SECOND_TEXT = ("textpair", *(stem + end for stem in _STEMS for end in "2b"), "hypothesis")
TEXT = (
    "text", "texts", "sentence", "sentences", "review", "reviews", "reviewtext", "comment",
    "comments", "content", "body", "message", "tweet", "document", "utterance", "phrase",
    "feedback", "description", "question", "query", *FIRST_TEXT,
)  # fmt: skip
TITLE = ("title", "headline", "subject", "reviewtitle")
QUESTION = ("question", "query", "anchor", "prompt", "questions")
REPLY = ("answer", "answers", "response", "reply")
ANSWER = (*REPLY, "passage", "document", "context", "positive", "sentence", "target")
LABEL = (
    "label", "labels", "class", "category", "sentiment", "polarity", "target", "intent", "topic",
    "tag", "goldlabel", "isduplicate", "isparaphrase", "y",
)  # fmt: skip
LABEL_SET = ("labels", "tags", "categories", "classes", "topics", "genres", "emotions", "intents")
OF_ASPECTS = (("topic", "aspect", "category", "aspectcategory", "theme"), ("sentiment", "polarity"))
SIMILARITY = ("score", "scores", "similarity", "relatedness", "relatednessscore")
SCORE = (*SIMILARITY, "rating", "stars")
ID = ("id", "idx", "index", "row", "pairid", "unnamed0")
# Those that are sure enough to reveal a header.
USUAL = {*TEXT, *SECOND_TEXT, *LABEL, *SCORE, *ID} - {"y", "sa", "sb"}

# Single words of a name, as in "airline_sentiment".
LABEL_WORDS = {*LABEL, *LABEL_SET, "emotion", "genre", "stance"}
JUDGEMENT_WORDS = {*SCORE, "urgency", "priority", "severity", "satisfaction", "csat", "nps"}
CLASS_WORDS = {"class", "category", "intent", "topic", "tag", "theme", "section"}
CODE_WORDS = {"code", "codes", "id", "sku", "zip", "zipcode", "postcode", "naics", "sic", "icd"}
QUANTITY_WORDS = {
    *SCORE, "target", "y", "age", "amount", "cost", "count", "days", "duration", "hours", "length",
    "likes", "minutes", "percent", "points", "price", "quantity", "salary", "total", "value",
    "votes", "weight", "year", "years",
}  # fmt: skip


# The columns in which a labelling project, and its download, say where each answer comes from.
GIVER, DRAWN = "label_source", "drawn_at_random"
RESERVED = "reserved"  # Under DRAWN, a labelled row that is neither scored nor trained on.
FILLED = "filled_label"  # A copy of a model's answer, by which a later correction of it shows.
MACHINE = "machine_label"  # Another model's answers, as `ask` writes them.


def is_machines(column: str) -> bool:
    """Also one that `ask` has renamed, or that answers one question of several."""
    return column.casefold().endswith(MACHINE)


def is_a_models(column: str) -> bool:
    """Whether it gives away what another model answered, or what `predict` did."""
    own = column.rpartition(".")[2].removeprefix("input_")
    return is_machines(column) or own in ("prediction", FILLED) or own.startswith("p_")


def machines_questions(columns: Iterable[str]) -> list[str]:
    """Those that `ask --questions` has answered."""
    return [name.removesuffix(f".{MACHINE}") for name in columns if name.endswith(f".{MACHINE}")]


def of_question(question: str, column: str) -> str:
    """With several questions, each one's columns have its name before them."""
    return f"{question}.{column}"
