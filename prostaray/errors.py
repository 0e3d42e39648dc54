"""The one error that users see."""

import re
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")
_OPTION = re.compile(r"(?<![^\s(])--([a-z]+(?:-[a-z]+)*)(?![\w/])")


class InputError(Exception):
    """Something the user can cure. The message names the file or setting and the cure, and is shown as it is."""


def with_python_wording(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Wraps a function so that its messages, raised or returned, name keywords in the place of a command's options."""

    @wraps(function)
    def called(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Value:
        try:
            value = function(*arguments, **keywords)
        except InputError as error:
            raise InputError(_reworded(str(error))) from None
        for result in value if isinstance(value, list) else [value]:
            for field in ("error", "errors", "warnings"):
                if text := getattr(result, field, None):
                    setattr(result, field, _reworded(text) if field == "error" else list(map(_reworded, text)))
        return value

    return called


def _reworded(message: str) -> str:
    return _OPTION.sub(lambda option: f"`{'from_' if option[1] == 'from' else option[1].replace('-', '_')}`", message)
