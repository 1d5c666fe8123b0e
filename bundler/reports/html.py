"""Fills in HTML pages that stand alone, with no script, font or request."""

import jinja2


def fill(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bundler.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(template).render(values)
