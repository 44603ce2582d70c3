"""The one exception that a user's mistake raises."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class GroundshiftError(Exception):
    """Bad input. The message names the file, the cause and the remedy."""


def missing_extra(what: str, extra: str) -> GroundshiftError:
    return GroundshiftError(f'{what} needs more packages. Install them with: pip install "groundshift[{extra}]"')


def describe_invalid(error: "ValidationError") -> str:
    """Each faulty setting of a parsed file, on one line."""
    faults = []
    for fault in error.errors():
        unknown = fault["type"] in ("extra_forbidden", "unexpected_keyword_argument")
        cause = "no such setting" if unknown else fault["msg"].removeprefix("Value error, ")
        faults.append(": ".join(filter(None, [".".join(map(str, fault["loc"])), cause])))
    return "; ".join(faults)
