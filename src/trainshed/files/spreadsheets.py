"""Text for a CSV cell. A spreadsheet runs text that starts like a formula, quoted or not."""

import re

# Both are written for Python's `re` and for polars alike.
FORMULA = r"^(?:[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])"  # full-width signs count too
NUMBER = r"^[+-][0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?$"  # such as an id, which must stay as it is


def escape_formula(text: str) -> str:
    """With a leading apostrophe, which is how spreadsheets mark text."""
    return f"'{text}" if re.match(FORMULA, text) and not re.fullmatch(NUMBER, text) else text
