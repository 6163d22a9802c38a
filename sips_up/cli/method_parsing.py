"""Parsing the value of `evaluate --method`: a method with its own label and settings."""

import shlex
from typing import Any

from sips_up.cli.options import parse_setting, read_prior_weights
from sips_up.errors import InputError
from sips_up.evaluation.jobs import check_settings
from sips_up.evaluation.methods import Method
from sips_up.recognition.registry import get_setting_types


def parse_method(text: str) -> Method:
    """Parse `text` of the form `[LABEL: ]METHOD [NAME=VALUE]...`. Without a label, the whole text is the label."""
    label, colon, specification = text.strip().partition(": ")
    lexer = shlex.shlex(specification if colon else label, posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    try:
        method, *assignments = lexer
    except ValueError:  # empty text, or an unclosed quote
        message = f"--method takes '[LABEL: ]METHOD [NAME=VALUE]...', not '{text}'"
        raise InputError(message) from None
    types = {**get_setting_types(method), "finished": bool}
    settings: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not (name and equals):
            message = f"--method '{text}': write a setting as NAME=VALUE, such as gaps=true"
            raise InputError(f"{message}, not '{assignment}'")
        if (name := name.replace("-", "_")) in settings:
            raise InputError(f"--method '{text}' gives {name} twice")
        check_settings({name} - {"finished"}, [method])
        settings[name] = read_prior_weights(value) if name == "prior" else parse_setting(name, value, types[name])
    return Method(method, label, **settings)
