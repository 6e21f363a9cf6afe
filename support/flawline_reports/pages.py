"""Filling HTML templates."""

import functools

import jinja2


def render(package: str, template: str, **values: object) -> bytes:
    """Fill a template from `package`'s `templates` folder. Every value is escaped."""
    # A file name that is not valid UTF-8 must not cost the whole page.
    return _environment(package).get_template(template).render(values).encode(errors="replace")


@functools.cache
def _environment(package: str) -> jinja2.Environment:
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("flawline_reports")])
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
