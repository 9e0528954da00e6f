"""Escaping untrusted text for display."""

import unicodedata

# Control characters, undecodable bytes, line and paragraph separators, and bidirectional overrides.
_UNSAFE_CATEGORIES = {"Cc", "Cs", "Zl", "Zp"}
_DIRECTION_MARKS = {*map(chr, range(0x202A, 0x202F)), *map(chr, range(0x2066, 0x206A))}


def escape_control_characters(text: object) -> str:
    """Escape each character that a terminal would interpret.

    Args:
        text: Any object; it is converted with `str`.

    Returns:
        The text on a single line, with Python escapes in place of those characters.
    """
    return "".join(
        ascii(char)[1:-1]
        if char in _DIRECTION_MARKS or unicodedata.category(char) in _UNSAFE_CATEGORIES
        else char
        for char in str(text)
    )
