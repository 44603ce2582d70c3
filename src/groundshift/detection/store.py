"""Finished tiles on disk. They let a run resume, and keep memory from growing with the scene."""

import json
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from shutil import rmtree
from typing import Any

import numpy as np
from numpy.typing import NDArray

from groundshift.errors import GroundshiftError
from groundshift.files import changed_keys
from groundshift.threads import usual_threads
from groundshift.tiling import Probabilities

COMMIT_EVERY_SECONDS = 2  # the most work that a kill can lose
_FULL = 255  # a probability of 1
Packed = tuple[int, int, bytes]  # height, width and compressed probabilities


def pack(probabilities: Probabilities, observed: NDArray[np.bool_]) -> Packed:
    levels = np.rint(probabilities * _FULL).astype(np.uint8) * observed
    return observed.shape[0], observed.shape[1], zlib.compress(levels.tobytes(), 1)


class TileStore:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._reading = threading.Lock()
        self._committed = time.monotonic()
        self.get = lru_cache(maxsize=8 + 2 * usual_threads())(self._get)

    def numbers(self) -> set[int]:
        return {number for (number,) in self._database.execute("SELECT number FROM tiles")}

    def put(self, number: int, packed: Packed) -> None:
        self._database.execute("INSERT INTO tiles VALUES (?, ?, ?, ?)", (number, *packed))
        if time.monotonic() - self._committed >= COMMIT_EVERY_SECONDS:
            self.commit()

    def commit(self) -> None:
        self._database.commit()
        self._committed = time.monotonic()

    def _get(self, number: int) -> NDArray[np.uint8] | None:
        query = "SELECT height, width, packed FROM tiles WHERE number = ?"
        with self._reading:
            row = self._database.execute(query, (number,)).fetchone()
        if not row:
            return None
        return np.frombuffer(zlib.decompress(row[2]), np.uint8).reshape(-1, row[0], row[1])


@contextmanager
def open_store(path: Path, request: dict[str, Any], overwrite: bool, learned: Path) -> Iterator[TileStore]:
    """Tiles of another `request` are never used: they are refused or, with `overwrite`, dropped.

    So is the folder of what was `learned` for it.
    """
    path.parent.mkdir(exist_ok=True)
    try:
        with closing(sqlite3.connect(path, check_same_thread=False)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS tiles (number INTEGER PRIMARY KEY, height, width, packed)")
            database.execute("CREATE TABLE IF NOT EXISTS request (text)")
            earlier = json.loads((database.execute("SELECT text FROM request").fetchone() or ["{}"])[0])
            if changed := changed_keys(request, earlier):
                if not overwrite and database.execute("SELECT 1 FROM tiles LIMIT 1").fetchone():
                    raise GroundshiftError(
                        f"{path.parent.parent} holds an unfinished run with other {' and '.join(changed)}. "
                        "Repeat that command to resume it, choose another folder, or add --overwrite."
                    )
                rmtree(learned, ignore_errors=True)  # first, or a kill could leave it to the new request
                database.executescript("DELETE FROM tiles; DELETE FROM request")
                database.execute("INSERT INTO request VALUES (?)", (json.dumps(request),))
                database.commit()
            yield TileStore(database)
    except sqlite3.OperationalError as error:
        raise GroundshiftError(
            f"Writing to {path.parent.parent} failed ({error}). Make room on the disk: the same command resumes."
        ) from error
    except sqlite3.DatabaseError as error:
        raise GroundshiftError(f"{path} is damaged, so the run cannot resume. Delete it to start again.") from error
