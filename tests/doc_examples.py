"""The code examples in the documentation, for the tests that run them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def read_examples(page):
    """Return the language and the code of each fenced block in `page`."""
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def read_examples_in(language, page):
    """Return the code of each fenced block in `page` that is tagged with `language`."""
    return [code for tag, code in read_examples(page) if tag == language]
