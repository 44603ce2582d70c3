"""Where tile tasks run: on this machine's threads, or on a Dask cluster. Work in flight is bounded on both."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from groundshift.errors import missing_extra
from groundshift.threads import in_order

Answer = TypeVar("Answer")


class Workers(Protocol):
    def __call__(self, task: Callable[[Any], Answer], items: Iterable[Any], threads: int) -> Iterator[Answer]:
        """`task` of each item, in any order. `threads` is how many suit it on one machine."""
        ...


@contextmanager
def open_workers(scheduler: str | None) -> Iterator[Workers]:
    if scheduler is None:
        yield in_order
        return
    try:
        from groundshift.detection.cluster import connect
    except ModuleNotFoundError as error:
        raise missing_extra("--scheduler", "dask") from error
    with connect(scheduler) as workers:
        yield workers
