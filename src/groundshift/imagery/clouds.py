"""A cautious screen for large, thick cloud, for an image that has no mask of its own."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from groundshift.imagery.mosaic import Values

Mask = NDArray[np.bool_]

_SMALLEST_M = (80, 150)  # across. The larger is for pixels over 1 m, which show less of what gives a roof away
_SMALLEST_CELLS = 7
_WHITE = 200  # in an 8-bit picture
_BRIGHTER = 2.2  # than the ground, in deeper values, which are proportional to light
_STRAIGHT = 0.45  # how much of an outline runs in two directions at right angles: 0 for a disc, 1 for a box


def find_cloud(image: Values, other: Values, eight_bit: bool, pixel_m: float, cell_m: float) -> Mask:
    """What is white, too wide for a street, not there on the other date, and not outlined like a roof."""
    seen = np.isfinite(image[0])
    radius = max(_SMALLEST_M[pixel_m > 1] / cell_m, _SMALLEST_CELLS) / 2
    if not seen.any() or min(seen.shape) < 2 * radius:
        return np.zeros(seen.shape, bool)
    ground = _ground(image)
    white = np.maximum(_WHITE, 1.3 * ground) if eight_bit else _BRIGHTER * ground
    whiteness = np.nan_to_num(((image - ground) / (white - ground).clip(1e-30)).min(0))  # 0 on ground, 1 on cloud
    bright = whiteness >= 1
    if eight_bit:
        bright &= np.ptp(image, axis=0) < 35
    if bright.sum() < 3 * radius**2:
        return np.zeros(seen.shape, bool)
    cores = ndimage.distance_transform_edt(np.pad(bright, 1))[1:-1, 1:-1] > radius
    labels, _ = ndimage.label(bright)
    was_bright = (other / _ground(other)).min(0) > 0.75 * (white / ground).min()

    cloud = np.zeros(seen.shape, bool)
    boxes = ndimage.find_objects(labels)
    for label in np.unique(labels[cores]):
        box = tuple(slice(max(0, side.start - 6), side.stop + 6) for side in boxes[label - 1])
        patch = labels[box] == label
        if was_bright[box][patch].mean() < 0.5 and not _is_built(patch, whiteness[box], seen[box]):
            cloud[box] |= patch & cores[box]
    if not cloud.any():
        return cloud
    # From each core out through its thinner rim, but not along every bright road that it touches.
    rim = (whiteness > 0.5) & (ndimage.distance_transform_edt(~cloud) < 5 * radius)
    cloud = ndimage.binary_propagation(cloud, mask=rim)
    return np.asarray(ndimage.distance_transform_edt(~cloud) <= max(2, radius / 4))


def _ground(image: Values) -> NDArray[Any]:
    """Each band's typical value, from the darker part of the scene, which cloud seldom reaches."""
    sample = image[:, ::3, ::3]
    sample = sample[:, np.isfinite(sample[0])]
    typical = np.percentile(sample, 35, axis=1) if sample.size else np.ones(len(image))
    return np.asarray(typical).clip(1e-9)[:, None, None]


def _is_built(patch: Mask, whiteness: NDArray[Any], seen: Mask) -> bool:
    """Straight sides at right angles, and sharp ones. The edge of the image is no side."""
    filled = ndimage.binary_fill_holes(patch)
    down, right = (ndimage.gaussian_filter(filled.astype(np.float32), 1.5, order) for order in ((1, 0), (0, 1)))
    inside = ndimage.binary_erosion(seen, iterations=3, border_value=1)
    weight = (down**2 + right**2) * inside
    if not weight.any():
        return False
    straightness = abs((weight * np.exp(4j * np.arctan2(down, right))).sum()) / weight.sum()
    ring = ndimage.binary_dilation(filled, iterations=3) & ~ndimage.binary_dilation(filled) & inside
    return bool(straightness > _STRAIGHT and ring.any() and np.median(whiteness[ring]) < 0.85)
