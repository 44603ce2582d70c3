"""Finding red, green and blue among an image's bands."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from groundshift.errors import GroundshiftError

RGB = ("red", "green", "blue")
_RGB_NANOMETRES = (660, 555, 480)
_NEAR_ENOUGH = 45  # nm
_NUMBER = re.compile(r"(?<![a-z0-9])b(?:and)?[ _]?0?(\d{1,2}a?)(?![a-z0-9])")
_OLDER_LANDSAT = re.compile(r"(?<![a-z])(l[te]0?[457]|e?tm(?![a-z]))")
_NEWER_SENSORS = re.compile(r"(?<![a-z])(l[co]0?[89]|oli|s2[a-d]|msi|sentinel|sr_b|b0\d|b8a)")


@dataclass(frozen=True)
class Band:
    text: str  # its description, or the name of its file
    meaning: str = ""  # GDAL's colour interpretation
    tags: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Choice:
    bands: tuple[int, ...]  # counted from 0: red, green and blue, or one for grey
    note: str | None = None


def band_number(text: str) -> str | None:
    """'4' of B04, SR_B4 or Band 4."""
    numbers: list[str] = _NUMBER.findall(text.lower())
    return numbers[-1] if numbers else None


def band_colour(text: str) -> str | None:
    words = re.findall("[a-z]+", text.lower())
    if {"edge", "near", "infra", "nir", "coastal", "deep"} & set(words):
        return None
    named = [word for word in words if word in RGB]
    letter = re.search(r"(?<![a-z0-9])[rgb]$", text.lower().strip())
    return named[-1] if named else next((colour for colour in RGB if letter and colour[0] == letter[0]), None)


def choose_bands(
    bands: Sequence[Band], label: str, dtype: str, wanted: Sequence[int | str] | None = None, hints: str = ""
) -> Choice:
    """`hints` is text that may name the sensor. Names come first: GDAL calls any three 8-bit bands RGB."""
    if wanted is not None:
        if len(wanted) not in (1, 3):
            raise GroundshiftError("--bands takes three bands (red, green, blue), or one for a grey image.")
        return Choice(tuple(_find(bands, str(name), label) for name in wanted))
    for evidence, colours in (
        ("names", [band_colour(band.text) for band in bands]),
        ("wavelengths", _by_wavelength(bands)),
        ("sensor's numbering", _by_number(bands, hints)),
        ("colour tags", [band.meaning for band in bands]),
    ):
        if all(colours.count(colour) == 1 for colour in RGB):
            found = tuple(colours.index(colour) for colour in RGB)
            note = f"red, green and blue are bands {_listed(bands, found)}, by their {evidence}."
            return Choice(found, None if found == (0, 1, 2) else note)
    return _guess(bands, dtype)


def _listed(bands: Sequence[Band], chosen: Sequence[int]) -> str:
    numbers = [band_number(bands[index].text) for index in chosen]
    return ", ".join(f"B{number}" if number else str(index + 1) for index, number in zip(chosen, numbers, strict=True))


def _find(bands: Sequence[Band], name: str, label: str) -> int:
    """A plain number is a position, except among band files, where it is the number in the file's name."""
    name = name.strip().lower()
    if name.isdecimal() and not any(band.meaning == "file" and band_number(band.text) for band in bands):
        matches = [index for index in range(len(bands)) if index + 1 == int(name)]
    else:
        number = band_number(f"b{name.removeprefix('b')}")
        matches = [
            index
            for index, band in enumerate(bands)
            if name in (band.text.lower(), band_colour(band.text), band.meaning, *band.text.lower().split("_")[-1:])
            or (number and number == band_number(band.text))
        ]
    if len(matches) != 1:
        raise GroundshiftError(f"{label} has no band '{name}'. Choose from: {_listed(bands, range(len(bands)))}.")
    return matches[0]


def _nanometres(band: Band) -> float | None:
    keys = [key for key in band.tags if re.fullmatch(r"(cent[a-z]+_?)?wavelength(_?[nu]m)?", key.lower())]
    if keys:
        found = re.search(r"(\d*\.?\d+)", band.tags[keys[0]])
    else:
        found = re.search(r"(\d*\.?\d+) ?(?:nm|[uµ]m|nanomet|micromet)", band.text.lower())
    return None if not found else float(found[1]) * (1000 if float(found[1]) < 20 else 1)


def _by_wavelength(bands: Sequence[Band]) -> list[str | None]:
    known = {index: length for index, band in enumerate(bands) if (length := _nanometres(band))}
    colours: list[str | None] = [None] * len(bands)
    for colour, wanted in zip(RGB, _RGB_NANOMETRES, strict=True):
        distance, index = min(((abs(length - wanted), index) for index, length in known.items()), default=(1e9, 0))
        if distance < _NEAR_ENOUGH:
            colours[index] = colour
    return colours


def _by_number(bands: Sequence[Band], hints: str) -> list[str | None]:
    numbers = [band_number(band.text) or "" for band in bands]
    hints = " ".join([hints, *(band.text for band in bands)]).lower()
    if all(re.fullmatch(rf"band[ _]?{place}", band.text.lower()) for place, band in enumerate(bands, 1)):
        return []  # only their places in the file
    if _OLDER_LANDSAT.search(hints) or set(numbers) == set("123457"):
        order = "321"
    elif _NEWER_SENSORS.search(hints) or "1" not in numbers:
        order = "432"
    else:
        return []
    return [dict(zip(order, RGB, strict=True)).get(number) for number in numbers]


def _guess(bands: Sequence[Band], dtype: str) -> Choice:
    count = len(bands)
    if count < 3:
        is_plain = count == 1 or bands[1].meaning == "alpha"
        return Choice((0,), None if is_plain else "guessed that band 1 is the image. Use --bands if that is wrong.")
    if count == 3 or (count == 4 and dtype == "uint8"):
        order, kind = (0, 1, 2), "a photograph"
    elif count == 8:
        order, kind = (4, 2, 1), "WorldView"
    elif count in (11, 12, 13) or (count in (7, 9) and dtype != "uint8"):
        order, kind = (3, 2, 1), "Sentinel-2 and Landsat 8"
    else:
        order, kind = (2, 1, 0), "most satellite products"
    return Choice(
        order,
        f"its bands do not name their colours, so we guessed that red, green and blue are {_listed(bands, order)}, "
        f"as in {kind}. Use --bands if that is wrong.",
    )
