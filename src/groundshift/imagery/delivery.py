"""One date as it was delivered: a file, a folder of tiles, or a folder with a file for each band."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from os import fspath
from pathlib import Path, PurePath

from groundshift.errors import GroundshiftError
from groundshift.imagery.bands import Band, band_colour, band_number, choose_bands
from groundshift.imagery.masks import quality_kind
from groundshift.imagery.mosaic import Part
from groundshift.imagery.opening import Address, OpenFiles, file_name, is_path, without_secrets
from groundshift.imagery.raster import RasterFile

MAX_FILES = 100_000
_SUFFIXES = (".tif", ".tiff", ".jp2", ".j2k", ".img", ".ntf", ".nitf", ".png", ".jpg", ".jpeg", ".webp", ".sid", ".ecw")
_RAW_SUFFIXES = ("", ".dat", ".bil", ".bip", ".bsq", ".bin", ".raw", ".img")  # beside an ENVI header
_WHOLE_FOLDER = ("hdr.adf", ".zarray", ".zgroup")  # formats that are one image in a folder
_EXTRAS = re.compile(r"(?<![a-z])(udm|msk|mask|browse|preview|thumb|thumbnail|overview|pvi|qa|aot|wvp)(?![a-z])")
_INVISIBLE = re.compile(r"(?<![a-z])(nir|swir|(red_?)?edge|coastal|yellow)\d*(?![a-z])")


@dataclass
class Delivery:
    name: str
    label: str  # for messages
    parts: list[Part] = field(default_factory=list)
    bands: list[int] = field(default_factory=list)  # those in use, counted from 1
    # The remaining bands, such as near-infrared, by a name that is the same on both dates.
    others: dict[str, list[tuple[RasterFile, int]]] = field(default_factory=dict)
    quality: dict[str, list[Part]] = field(default_factory=dict)  # delivered cloud masks, by their kind
    notes: list[str] = field(default_factory=list)

    @property
    def files(self) -> list[RasterFile]:
        return list(dict.fromkeys(part.file for part in self.parts))

    def fingerprint(self) -> str:
        masks = [part.file for parts in self.quality.values() for part in parts]
        others = [file for sources in self.others.values() for file, _ in sources]
        files = dict.fromkeys(self.files + masks + others)
        return hashlib.sha256("".join(file.fingerprint() for file in files).encode()).hexdigest()


def open_delivery(address: Address, bands: Sequence[int | str] | None, open_files: OpenFiles) -> Delivery:
    delivery = Delivery(file_name(address), without_secrets(address))
    files = _open_files(address, open_files, delivery)
    if not files:
        raise GroundshiftError(f"{delivery.label} holds no images. Give an image, or the folder with its files.")
    single = [file for file in files if len(file.bands) == 1]
    stacked = any(count > 1 for count in Counter(file.grid for file in single).values())
    if stacked and (single == files or any(band_number(file.name) or band_colour(file.name) for file in single)):
        _use_band_files(delivery, single, bands)
    else:
        _use_tiles(delivery, files, bands)
    return delivery


def _open_files(address: Address, open_files: OpenFiles, delivery: Delivery) -> list[RasterFile]:
    """The files that may hold the image. Delivered cloud masks are set aside."""
    path = Path(address)
    if not is_path(address) or not path.is_dir() or any((path / name).exists() for name in _WHOLE_FOLDER):
        if path.suffix.lower() == ".hdr" and path.is_file():
            beside = (path.with_suffix(case(suffix)) for suffix in _RAW_SUFFIXES for case in (str.lower, str.upper))
            address = next((each for each in beside if each.is_file()), path)
        return [RasterFile(fspath(address), open_files)]

    paths = _list_images(path)
    if len(paths) > MAX_FILES:
        raise GroundshiftError(f"{path} holds {len(paths):,} images, and the limit is {MAX_FILES:,}. Map it in parts.")
    wanted = [each for each in paths if quality_kind(each.stem) or not _EXTRAS.search(each.stem.lower())]
    files = []
    for file in (RasterFile(each, open_files) for each in wanted or paths):
        if len(file.bands) == 1 and (kind := quality_kind(file.name)):
            delivery.quality.setdefault(kind, []).append(Part(file, {0: 0}))
        else:
            files.append(file)
    placed = [file for file in files if file.grid.georeferenced]
    if placed and (loose := [file for file in files if not file.grid.georeferenced]):
        delivery.notes.append(f"left out {len(loose)} files that have no georeferencing, such as {loose[0].name}.")
    return placed or files


def _list_images(folder: Path) -> list[Path]:
    paths = [
        path
        for path in folder.rglob("*")
        if path.is_file() and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
    ]
    headed = {path.with_suffix("") for path in paths if path.suffix.lower() == ".hdr"}
    images = [
        path
        for path in paths
        if path.suffix.lower() in _SUFFIXES
        or (path.suffix.lower() in _RAW_SUFFIXES and (path in headed or path.with_suffix("") in headed))
    ]
    return sorted(images, key=lambda path: _natural(str(path)))


def _natural(text: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), text.lower())


def _refuse_doubles(delivery: Delivery, files: Sequence[RasterFile]) -> None:
    seen: dict[object, RasterFile] = {}
    for file in files:
        if (first := seen.setdefault(file.grid, file)) is not file:
            cause = "cover the same ground" if file.grid.georeferenced else "have no georeferencing to place them"
            raise GroundshiftError(
                f"{first.name} and {file.name} in {delivery.label} {cause}, so they are not tiles of one image. "
                "Give one of them, or a folder that holds one date."
            )
    if len({file.dtype for file in files}) > 1:
        odd = next(file for file in files if file.dtype != files[0].dtype)
        raise GroundshiftError(
            f"{files[0].name} is {files[0].dtype} and {odd.name} is {odd.dtype}, so they are not tiles of one image. "
            f"Keep one kind in {delivery.label}."
        )
    if len(files) > 1 and not files[0].grid.georeferenced:
        raise GroundshiftError(f"The tiles in {delivery.label} have no georeferencing to place them. Give one image.")


def _use_tiles(delivery: Delivery, files: Sequence[RasterFile], wanted: Sequence[int | str] | None) -> None:
    _refuse_doubles(delivery, files)
    choices = [
        choose_bands(file.bands, file.label, file.dtype, wanted, f"{file.name} {delivery.name}") for file in files
    ]
    for file, choice in zip(files, choices, strict=True):
        if len(choice.bands) != len(choices[0].bands):
            raise GroundshiftError(
                f"Of {files[0].name} and {file.name}, one is grey and one in colour. Keep one kind in {delivery.label}."
            )
        delivery.parts.append(Part(file, dict(enumerate(choice.bands))))
        for index, band in enumerate(file.bands):
            if len(file.bands) > 1 and (kind := quality_kind(band.text)):
                delivery.quality.setdefault(kind, []).append(Part(file, {0: index}))
        unused = [
            index
            for index, band in enumerate(file.bands)
            if index not in choice.bands
            and not quality_kind(band.text)
            and (band.meaning != "alpha" or file.has_false_alpha)
        ]
        for place, index in enumerate(unused, 1):
            delivery.others.setdefault(f"other {place} of {len(unused)}", []).append((file, index))
    delivery.others = {name: sources for name, sources in delivery.others.items() if len(sources) == len(files)}
    delivery.bands = [band + 1 for band in choices[0].bands]
    if len(files) > 1:
        delivery.notes.append(f"joined {len(files):,} tiles into one image.")
    delivery.notes += dict.fromkeys(choice.note for choice in choices if choice.note)


def _finest(files: Sequence[RasterFile]) -> list[RasterFile]:
    """Sentinel-2 repeats each band at coarser sizes."""
    finest = min(abs(file.grid.transform.determinant) for file in files)
    return [file for file in files if abs(file.grid.transform.determinant) < 2 * finest]


def _use_band_files(delivery: Delivery, files: Sequence[RasterFile], wanted: Sequence[int | str] | None) -> None:
    by_band: dict[str, list[RasterFile]] = {}
    for file in files:
        stem = PurePath(file.name).stem
        by_band.setdefault(band_number(stem) or band_colour(stem) or stem, []).append(file)
    keys = sorted(by_band, key=_natural)
    groups = [_finest(by_band[key]) for key in keys]
    bands = [Band(PurePath(group[0].name).stem, "file", group[0].bands[0].tags) for group in groups]
    choice = choose_bands(bands, delivery.label, groups[0][0].dtype, wanted, delivery.name)
    extents = set()
    for channel, band in enumerate(choice.bands):
        tiles = groups[band]
        _refuse_doubles(delivery, tiles)
        delivery.parts += [Part(file, {channel: 0}) for file in tiles]
        extents.add(len(tiles))
    if len(extents) > 1:
        raise GroundshiftError(f"{delivery.label} has more tiles of one band than of another. Add the missing files.")
    delivery.bands = [band + 1 for band in choice.bands]
    for index, (key, tiles) in enumerate(zip(keys, groups, strict=True)):
        named = _INVISIBLE.search(key.lower())
        if index not in choice.bands and len(tiles) in extents and (named or band_number(bands[index].text)):
            delivery.others[named[0] if named else f"B{key.upper()}"] = [(file, 0) for file in tiles]
    delivery.notes += [f"joined the files of {len(groups)} bands into one image.", *filter(None, [choice.note])]
