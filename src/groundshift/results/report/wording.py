"""Figures in plain words, with no more digits than they deserve."""

from datetime import date
from typing import Any

_UNITS = ((1e7, 1e6, "km²"), (1e4, 1e4, "ha"), (0, 1, "m²"))  # from, divisor, name


def number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.10g}" if value >= 0.01 else "0" if value <= 0 else "<0.01"


def amount(value: float, unit: str = "m2", like: float | None = None) -> str:
    """`like` chooses the unit of area, so that related figures share one."""
    if unit != "m2":
        return f"{value:,.0f}{' px' if unit == 'pixels' else ''}"
    _, divisor, name = next(each for each in _UNITS if (value if like is None else like) >= each[0])
    return f"{number(value / divisor)}\N{NO-BREAK SPACE}{name}"


def extent(entry: dict[str, Any], like: float | None = None) -> str:
    area = entry["area_m2"]
    return amount(entry["pixels"], "pixels") if area is None or area != area else amount(area, like=like)


def interval(entry: dict[str, Any], unit: str) -> str:
    low, high = (amount(entry[end], unit, entry["estimate"] or entry["high"]) for end in ("low", "high"))
    return f"{low.split()[0]} to {high}"


def percent(share: float) -> str:
    if 0 < share < 0.001:
        return "under 0.1%"
    return f"{share:.1%}" if 0 < share < 0.1 or 0.9 < share < 1 else f"{share:.0%}"


def length(metres: float) -> str:
    return f"{metres / 1000:g} km" if metres >= 1000 else f"{metres:g} m"


def coordinates(longitude: float, latitude: float) -> str:
    return f"{abs(latitude):.5f}°{'NS'[int(latitude < 0)]}, {abs(longitude):.5f}°{'EW'[int(longitude < 0)]}"


def taken(image: dict[str, Any]) -> str:
    days = [date.fromisoformat(day) for day in dict.fromkeys((image["date"], image["last_date"])) if day]
    return " to ".join(f"{day.day}\N{NO-BREAK SPACE}{day:%B %Y}" for day in days) or "date not given"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
