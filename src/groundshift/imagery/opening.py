"""Opening what GDAL reads, by path or URL, with errors that name the file and hide a URL's secrets."""

import re
import shutil
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.errors import NodataShadowWarning, NotGeoreferencedWarning, RasterioError

from groundshift.errors import GroundshiftError

Address = str | PathLike[str]  # a path, a URL, or one of GDAL's own forms such as /vsizip/a.zip/b.tif
GDAL_ERRORS = (RasterioError, CPLE_BaseError)
CACHE_BYTES = 96 * 2**20  # GDAL's default is a share of the machine's memory, which a large scene fills
_MOST_OPEN = 20  # on each thread
_COPYING = threading.Lock()

# Both are normal input here: plain PNGs, and files with a nodata value as well as an alpha band.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
warnings.filterwarnings("ignore", category=NodataShadowWarning)


def is_path(address: Address) -> bool:
    return not re.match(r"/vsi|[\w+]{2,}:", fspath(address)) or Path(address).exists()


def without_secrets(text: Address) -> str:
    """A URL's user, password and query may grant access."""
    return re.sub(r"(://|/vsi\w+)(?:[^/\s@]*@)?([^\s?]*)(?:\?\S*)?", r"\1\2", fspath(text))


def file_name(address: Address) -> str:
    """Without its folders: a summary is passed on to other people."""
    if is_path(address):
        return Path(address).resolve().name if Path(address).name in ("", "..") else Path(address).name
    return PurePosixPath(without_secrets(address).replace("\\", "/")).name


@contextmanager
def reading(address: Address) -> Iterator[None]:
    # GDAL's whole-image shortcut returns a truncated PNG's missing rows as garbage, with no error.
    options = {"GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO", "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE"}
    if "://" in fspath(address):
        options |= {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_HTTP_MAX_RETRY": "3"}
    try:
        with rasterio.Env(**options):
            yield
    except GDAL_ERRORS as error:
        cause = str(error.__cause__ or error).rstrip(".")
        if query := fspath(address).partition("?")[2]:  # GDAL also quotes a URL's last part alone
            cause = cause.replace(f"?{query}", "")
        remedy = "Check that it is whole." if is_path(address) else "Check the address and the connection."
        raise GroundshiftError(
            f"{without_secrets(address)} cannot be read as an image ({without_secrets(cause)}). {remedy}"
        ) from error


def open_raster(address: Address) -> Any:
    if is_path(address) and not Path(address).exists():
        raise GroundshiftError(f"{fspath(address)} does not exist. Check the path.")
    with reading(address):
        return rasterio.open(Path(address) if is_path(address) else address)


class OpenFiles:
    """Keeps the last few files open: a folder may hold more than the system lets one process open.

    Each thread has its own, as GDAL requires. A copy that is sent to another machine opens them anew.
    """

    def __init__(self, scratch: Path | None = None) -> None:
        self._scratch = scratch
        self._open: dict[int, dict[str, Any]] = {}
        self._sources: dict[str, str] = {}  # each address itself, or its tiled copy

    def __getstate__(self) -> dict[str, Any]:
        return {"_scratch": None, "_open": {}, "_sources": dict(self._sources)}

    def __enter__(self) -> "OpenFiles":
        return self

    def __exit__(self, *error: object) -> None:
        for thread in list(self._open):
            self._close(thread)
        if self._scratch and any(source != address for address, source in self._sources.items()):
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _close(self, thread: int) -> None:
        for raster in self._open.pop(thread, {}).values():
            raster.close()

    def get(self, address: str) -> Any:
        if (thread := threading.get_ident()) not in self._open:
            for ended in set(self._open) - {each.ident for each in threading.enumerate()}:
                self._close(ended)
        own = self._open.setdefault(thread, {})
        raster = own.pop(address, None) or open_raster(address)
        if len(own) >= _MOST_OPEN:
            own.pop(next(iter(own))).close()
        own[address] = raster
        return raster

    def get_tiled(self, address: str) -> Any:
        """Where a row of tiles outgrows the cache, a file stored in whole rows would be decoded again for each tile."""
        if address not in self._sources:
            with _COPYING:
                self._sources[address] = self._sources.get(address) or self._tiled_source(address)
        return self.get(self._sources[address])

    def _tiled_source(self, address: str) -> str:
        raster = self.get(address)
        row_bytes = raster.width * raster.count * np.dtype(raster.dtypes[0]).itemsize
        if not self._scratch or raster.block_shapes[0][1] < raster.width or row_bytes * 1024 < CACHE_BYTES / 3:
            return address
        self._scratch.mkdir(parents=True, exist_ok=True)
        copy = str(self._scratch.absolute() / f"{len(self._sources)}.tif")
        options = {"tiled": True, "compress": "zstd", "zstd_level": 1, "bigtiff": "yes"}
        try:
            with reading(address):
                rasterio.shutil.copy(raster, copy, driver="GTiff", **options)
        except GroundshiftError as error:
            raise GroundshiftError(f"{error} A tiled copy of it also needs room on the output's disk.") from error
        return copy
