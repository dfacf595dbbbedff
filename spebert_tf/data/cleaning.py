"""What a person would read in a text: the visible text of HTML, and the newest message of a mail.

Cleaning twice changes nothing, so the reader and the `Predictor` can both do it.
"""

import functools
import logging
import re

_log = logging.getLogger(__name__)

_BLOCKS = (
    "address", "article", "aside", "blockquote", "body", "br", "center", "dd", "div", "dl", "dt",
    "figcaption", "figure", "footer", "form", "h1", "h2", "h3", "h4", "h5", "h6", "header", "hr",
    "html", "iframe", "li", "main", "nav", "noscript", "ol", "p", "picture", "pre", "section",
    "table", "td", "th", "tr", "ul",
)  # fmt: skip
_UNSEEN = ("head", "script", "style", "svg", "template", "xml")
_INLINE = (
    "a", "abbr", "b", "big", "button", "caption", "cite", "code", "col", "colgroup", "del", "em",
    "font", "i", "img", "input", "ins", "label", "link", "mark", "meta", "s", "small", "span",
    "strike", "strong", "sub", "sup", "tbody", "tfoot", "thead", "title", "tt", "u", "wbr",
)  # fmt: skip
_NAMES = "|".join((*_BLOCKS, *_UNSEEN, *_INLINE, r"[a-z]{1,2}:\w+"))
_ATTRIBUTE = r"""\s++[\w:-]++(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s<>]++))?"""
_TAG = rf"</?(?:{_NAMES})(?:{_ATTRIBUTE})*+\s*+/?>"
_MARKUP = rf"{_TAG}|<!--|<!doctype|<!\[|<\?xml"
_OPENS = re.compile(_MARKUP, re.I)
_STRAY_BRACKET = re.compile(rf"(?!{_MARKUP})<", re.I)
# A tag that is only spoken of, as in "my <div> is too wide", is not closed.
# And </s> is far oftener a tokenizer's mark.
_SURE_SIGN = re.compile(
    rf"</(?!s>)(?:{_NAMES})>|<br\s*+/?>(?! (?:tag|element))|<(?:img|p) \w++=", re.I
)
_HIDES = re.compile(rf"<({'|'.join(_UNSEEN)})>", re.I)
_CLOSES = re.compile(r"</(\w++)>")
_CODE = re.compile(
    r"""`|<\?php|\b(?:return|echo|print)\W{1,3}<|[(=]\s?["']?<[a-z]|\b(?:className|on[A-Z]\w+)=\{"""
)
_HIDDEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.I)

_RUN_IN = re.compile(r" (On [^\n]{10,200}? wrote:)(?= *>)")  # An export has lost the line breaks.
_FORWARD = re.compile(r"(?im)^(?:-+|begin|anfang|d.but|inicio).*(?:forward|weiterg|r.exp|reenv)")
_STAMP = re.compile(r"@|\d:\d\d|\b20\d\d\b")
_MOST_LINES = 300  # Of a newest message.


def cleaned(text: str, *, quietly: bool = False) -> str:
    """Most texts come back as they are."""
    before = None
    while text != before and ("<" in text or ":" in text):
        before = text
        for step in (_visible_text, _newest_message):
            if (shorter := step(text)) != text:
                text = shorter
                if not quietly:
                    _say_once(step is _visible_text)
    return text


@functools.cache
def _say_once(is_html: bool) -> None:
    _log.info(
        "Some texts are %s is read. --raw_text reads them as they are",
        "HTML, so their visible text" if is_html else "replies to mail, so their newest message",
    )


def _visible_text(text: str) -> str:
    if "<" not in text or not (first := _OPENS.search(text)):
        return text
    is_page = not text[: first.start()].strip()
    if not (_SURE_SIGN.search(text) or (is_page and first[0].lower() in ("<p>", "<html>"))):
        return text
    if _CODE.search(text[: first.end()] if is_page else text) or _speaks_of_tags(text, first):
        return text
    import lxml.html

    markup = _STRAY_BRACKET.sub("&lt;", re.sub(r"[\0-\x08\x0b\x0c\x0e-\x1f]", " ", text))
    markup = re.sub(r"(?i)</(?:body|html)>", "", markup)  # A signature may stand after them.
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True)
    page = lxml.html.document_fromstring(f"<html>{markup}".encode(errors="replace"), parser)
    pieces, walk = [], lxml.etree.iterwalk(page, events=("start", "end"))
    for event, element in walk:
        edge = "\n" * (element.tag in _BLOCKS and (event == "end" or element.tag != "br"))
        if event == "end":
            pieces += [edge, element.tail or ""]
        elif element.tag in _UNSEEN or _HIDDEN.search(element.get("style", "")):
            walk.skip_subtree()
        else:
            pieces += [edge, element.text or ""]
    lines = (" ".join(line.split()) for line in "".join(pieces).split("\n"))
    return "\n".join(filter(None, lines))


def _speaks_of_tags(text: str, first: re.Match[str]) -> bool:
    """As in "put <script> before </body>", where all that follows would be taken for a script."""
    opened, closed = ({name.lower() for name in own.findall(text)} for own in (_HIDES, _CLOSES))
    is_page = not text[: first.start()].strip() and not _HIDES.match(first[0])
    return bool(opened - closed) and not is_page


def _newest_message(text: str) -> str:
    """A forwarded mail is the point of its message, and stays. So does a quote with no reply."""
    plain = _RUN_IN.sub(r"\n\1\n", text.replace("\r\n", "\n")) if " wrote:" in text else text
    if "\n" not in plain or not (_STAMP.search(plain) or "\n>" in plain):
        return text
    import quotequail

    # It joins wrapped lines and matches them with greedy patterns, which long lines would stall.
    lines = [line.rstrip() for line in plain.split("\n")]
    starts = "\n".join(line[:300] for line in lines[:_MOST_LINES])
    (_, top), *quoted = quotequail.quote(starts, limit=_MOST_LINES + 1, quote_intro_line=True)
    if not quoted:
        top = _above_headers(starts)
    at = len(top.split("\n")) if top else 0
    if not (quoted or top) or not _is_earlier_mail([line[:300] for line in lines[at : at + 8]]):
        return text
    marked = [place for place, line in enumerate(lines[at:], at) if line.startswith(">")]
    is_marked = marked and marked[0] - at < 5  # Then the reply may stand below, or between.
    below = [line for line in lines[marked[0] :] if not line.startswith(">")] if is_marked else []
    return "\n".join([*lines[:at], *below]).strip() or text


def _above_headers(text: str) -> str:
    """Outlook quotes a mail with nothing but its headers."""
    import quotequail

    found = quotequail.unwrap(text) or {}
    return found.get("text_top", "") if {"from", "date", "subject"} <= found.keys() else ""


def _is_earlier_mail(lines: list[str]) -> bool:
    """Prose may say "wrote:" too, but gives no address, time or quoted lines with it."""
    lines = list(filter(None, lines))
    if not lines or _FORWARD.match(lines[0]):
        return False
    is_rule = not lines[0].strip("_")
    has_stamp = _STAMP.search(" ".join(lines[: 4 if lines[0][0] in "-_" else 2]))
    if is_rule:
        return bool(has_stamp and re.match(r"\*?\w+ ?:", "".join(lines[1:2])))
    return bool(has_stamp) or any(line.startswith(">") for line in lines[1:3])


def located(given: str, read: str, start: int, end: int) -> tuple[int, int]:
    """Where the characters `read[start:end]` stand in the text of which `read` is the cleaning."""
    if given == read:
        return start, end
    unseen = rf"<({'|'.join(_UNSEEN)})\b.*?(?:</\1>|\Z)|<!--.*?(?:-->|\Z)|{_TAG}|&#?\w++;"
    masked = re.sub(unseen, lambda m: " " * len(m[0]), given, flags=re.I | re.S)
    shown = [(found.start(), found[0]) for found in re.finditer(r"\S", masked)]
    characters, places, at = "".join(character for _, character in shown), [], 0
    for index, character in enumerate(read[:end]):
        # Quoted lines may be passed over. But what an entity stands for, such as &, is not there.
        is_plain = character.isascii() and character.isalnum()
        if (found := characters.find(character, at, None if is_plain else at + 1)) >= 0:
            at = found + 1
            places += [shown[found][0]] * (index >= start)
    return (places[0], places[-1] + 1) if places else (0, 0)
