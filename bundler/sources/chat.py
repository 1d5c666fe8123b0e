"""Puts a prompt into a model's chat template, as transformers does."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox

from inflaters.errors import FormatError

# A template is a program, so it can fail in Python's ways as well as in Jinja's.
_TEMPLATE_ERRORS = (
    jinja2.TemplateError,
    ArithmeticError,
    AttributeError,
    LookupError,
    MemoryError,
    RecursionError,
    SyntaxError,
    TypeError,
    ValueError,
)


class _GenerationTag(jinja2.ext.Extension):
    """Accepts {% generation %}, with which templates mark the assistant's text for training."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def render_chat(template: str, prompt: str, special_tokens: Mapping[str, str], where: str) -> str:
    """Return a conversation in which the user has said `prompt`, and the assistant is next."""
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
    )
    sandbox.filters["tojson"] = _to_json
    try:
        return sandbox.from_string(template).render(
            special_tokens,
            messages=[{"role": "user", "content": prompt}],
            add_generation_prompt=True,
            tools=None,
            documents=None,
            raise_exception=_refuse,
            strftime_now=datetime.now().strftime,
        )
    except _TEMPLATE_ERRORS as error:
        raise FormatError(
            f"{where}: Its chat template fails ({error}). Fix it, or write the template's "
            "text into the prompt yourself."
        ) from error


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """The `tojson` filter of templates. Jinja's own would escape HTML and sort the keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
