"""Renders a page as one file that needs no network and runs no script."""

import html
from collections.abc import Mapping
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


def joined(each: Mapping[str, str]) -> str:
    """One page, from the pages that one template gave for several questions."""
    start, _, rest = next(iter(each.values())).partition("<main>")
    names = list(map(html.escape, each))
    links = "".join(f'<a href="#question-{i}">{name}</a>' for i, name in enumerate(names, 1))
    parts = (
        f'<h2 class="question" id="question-{i}">{name}</h2>'
        + page.partition("<main>")[2].rpartition("</main>")[0]
        for i, (name, page) in enumerate(zip(names, each.values(), strict=True), 1)
    )
    return f"{start}<main><nav>{links}</nav>{''.join(parts)}</main>{rest.rpartition('</main>')[2]}"
