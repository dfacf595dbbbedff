"""Renders a page as one file that needs no network and runs no script."""

import re
from pathlib import Path

_HERE = Path(__file__).parent


def render(template: Path, **values: object) -> str:
    """The template extends `page.html.jinja`. Every value is escaped."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, _HERE / "templates", _HERE]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template.name).render(**values)


def shortened(text: str, most: int) -> str:
    """Cuts between words. A text with no space near its limit, such as Chinese, is cut there."""
    if len(text) <= most:
        return text
    words = re.sub(r"\s+\S*\Z", "", text[: most + 1])
    return (words if most // 2 <= len(words) <= most else text[:most]) + " …"
