"""Renders a page as one file that needs no network and runs no script."""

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
