"""Parsing and validating the settings that users give."""

from collections.abc import Sequence
from typing import TypeVar

from pydantic import BeforeValidator, TypeAdapter, ValidationError

from groundshift.errors import GroundshiftError

Item = TypeVar("Item")
Settings = TypeVar("Settings")
ANY_CASE = BeforeValidator(lambda choice: str(choice).lower())  # for a setting that is one of a few words


def as_list(given: str | Sequence[Item]) -> list[str] | list[Item]:
    """A sequence, or text with commas such as "4,3,2", as a list."""
    return given.replace(",", " ").replace(";", " ").split() if isinstance(given, str) else list(given)


def validated(kind: type[Settings], content: object, fault: str, remedy: str) -> Settings:
    """Parsed JSON or TOML as a dataclass. A misspelt or impossible value is an error that names it."""
    try:
        return TypeAdapter(kind).validate_python(content)
    except ValidationError as error:
        causes = []
        for each in error.errors():
            unknown = each["type"] in ("extra_forbidden", "unexpected_keyword_argument")
            cause = "no such setting" if unknown else each["msg"].removeprefix("Value error, ")
            causes.append(": ".join(filter(None, [".".join(map(str, each["loc"])), cause])))
        raise GroundshiftError(f"{fault} ({'; '.join(causes)}). {remedy}") from error
