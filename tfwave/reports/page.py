"""Rendering self-contained HTML pages."""

import base64
from functools import cache
from typing import Any

import jinja2


@cache
def _create_environment(package: str) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, "tfwave.reports")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_page(package: str, template: str, /, **context: Any) -> bytes:
    """Render a Jinja template, with every value HTML-escaped.

    Args:
        package: The package whose `templates` directory holds `template`. The template may also use
            the shared `page.html` and `slider.html`.
        template: The template's file name.
        **context: The template's variables.

    Returns:
        The page in UTF-8. Undecodable bytes in file names appear as backslash escapes.
    """
    page = _create_environment(package).get_template(template).render(context)
    return page.encode("utf-8", "backslashreplace")


def encode_data_uri(content: bytes, media_type: str) -> str:
    """Encode a file for embedding in a page.

    Args:
        content: The file's bytes.
        media_type: Its MIME type, such as `image/png`.

    Returns:
        A base64 `data:` URI.
    """
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
