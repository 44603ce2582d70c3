"""Parsed JSON or TOML as a dataclass. A misspelt or impossible value is an error that names it."""

from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from groundshift.errors import GroundshiftError

Settings = TypeVar("Settings")


def validated(kind: type[Settings], content: object, fault: str, remedy: str) -> Settings:
    try:
        return TypeAdapter(kind).validate_python(content)
    except ValidationError as error:
        causes = []
        for each in error.errors():
            unknown = each["type"] in ("extra_forbidden", "unexpected_keyword_argument")
            cause = "no such setting" if unknown else each["msg"].removeprefix("Value error, ")
            causes.append(": ".join(filter(None, [".".join(map(str, each["loc"])), cause])))
        raise GroundshiftError(f"{fault} ({'; '.join(causes)}). {remedy}") from error
