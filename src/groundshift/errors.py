"""The one exception that a user's mistake raises."""


class GroundshiftError(Exception):
    """Bad input. The message names the file, the cause and the remedy."""


def missing_extra(what: str, extra: str) -> GroundshiftError:
    return GroundshiftError(f'{what} needs more packages. Install them with: pip install "groundshift[{extra}]"')
