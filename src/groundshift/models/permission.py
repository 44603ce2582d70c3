"""Permission to build a user's own network class. It stands apart from `custom` so that it loads without PyTorch."""

from typing import Any


def allow_class(model_class: Any) -> None:
    """Permits the import of a user's own network class. Only the user can name one, never a stored request."""
    if model_class:
        from groundshift.models.custom import model_name  # PyTorch takes seconds to import

        model_name(model_class)
