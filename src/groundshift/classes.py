"""The class values that every mask and map shares, and their colours."""

import colorsys

UNCHANGED = 0
UNKNOWN = 255  # "not observed" in a map
MAX_CLASSES = 100
BINARY_CLASSES = ("unchanged", "changed")

# Okabe and Ito's palette, which people with a colour deficiency can tell apart.
_PALETTE = ("d55e00", "56b4e9", "f0e442", "009e73", "cc79a7", "e69f00", "0072b2")


def class_colour(value: int) -> tuple[int, int, int]:
    if value == UNCHANGED:
        return 235, 235, 235
    if value <= len(_PALETTE):
        red, green, blue = bytes.fromhex(_PALETTE[value - 1])
    else:  # golden-ratio steps keep neighbouring values far apart in hue
        red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(value * 0.618 % 1, 0.7, 0.85))
    return red, green, blue
