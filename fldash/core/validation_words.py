"""Pydantic's error codes as sentences for people, which fit a form as well as a file."""

from typing import Any

from pydantic_core import ErrorDetails

WHOLE_NUMBER = "a whole number (an integer)"
WANTED = {
    "greater_than": "a number greater than {gt}",
    "greater_than_equal": "{ge} or more",
    "less_than": "a number below {lt}",
    "less_than_equal": "{le} at most",
    "multiple_of": "a multiple of {multiple_of}",
    "finite_number": "a finite number",
    "int_type": WHOLE_NUMBER,
    "int_parsing": WHOLE_NUMBER,
    "int_from_float": WHOLE_NUMBER,
    "float_type": "a number",
    "float_parsing": "a number",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "string_type": "text",
    "list_type": "a list",
    "literal_error": "{expected}",
}
SENTENCES = {
    "missing": "This cannot be left empty.",
    "string_too_short": "This is too short. Give {min_length} or more characters.",
    "string_too_long": "This is too long. Give {max_length} characters at most.",
    "too_short": "This list is too short. Give {min_length} or more.",
    "too_long": "This list is too long. Give {max_length} at most.",
}


def explain(alternatives: list[ErrorDetails]) -> str:
    """What one setting takes. There is an alternative for each of the types that it may have."""
    first = alternatives[0]
    if first["type"] in SENTENCES:
        return _filled(SENTENCES[first["type"]], first)
    wanted = [_filled(WANTED[detail["type"]], detail) for detail in alternatives if detail["type"] in WANTED]
    if not wanted:  # a plug-in's own check
        return f"{str(first.get('ctx', {}).get('error', first['msg'])).rstrip('.')}."
    advice = f"Give {' or '.join(dict.fromkeys(wanted))}"
    if first["input"] is None:
        return f"This cannot be left empty. {advice}."
    return f"{advice}, not {_shown(first['input'])}."


def _filled(template: str, detail: ErrorDetails) -> str:
    bounds = detail.get("ctx", {}).items()
    return template.format_map({key: value if isinstance(value, str) else _shown(value) for key, value in bounds})


def _shown(value: Any) -> str:
    if type(value) is int and abs(value) < 10**40:
        return f"{value:,}"
    return f"{value:,.12g}" if isinstance(value, float) else repr(value)[:60]
