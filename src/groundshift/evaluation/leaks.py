"""Images that a model would meet both while learning and in its test."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from groundshift.datasets.dataset import Dataset
from groundshift.datasets.images import read_rgb
from groundshift.datasets.layouts import Sample
from groundshift.terminal import tracked

_SIDE = 64
_SAME = 0.95  # correlation. Re-encoding stays above it; the same place on another date stays below
_CHUNK = 256


@dataclass(frozen=True)
class Leak:
    seen: Path
    tested: Path


def find_leaks(data: Dataset, seen: Sequence[Sample], tested: Sequence[Sample]) -> list[Leak]:
    """Copies under any name, format, scale, exposure, flip or quarter turn. Partly overlapping crops are missed."""
    seen_paths, tested_paths = (
        [path for sample in samples for path in (sample.before, sample.after)] for samples in (seen, tested)
    )
    known, queries = _thumbnails(data, seen_paths), _thumbnails(data, tested_paths)
    known_coarse = _unit(_shrink(known))
    leaks = {}
    for start in range(0, len(queries), _CHUNK):
        chunk = queries[start : start + _CHUNK]
        for turned in (np.rot90(side, turns, (1, 2)) for side in (chunk, chunk[:, ::-1]) for turns in range(4)):
            # Coarse thumbnails find candidates cheaply; the finer ones confirm them.
            for query, match in np.argwhere(_unit(_shrink(turned)) @ known_coarse.T > _SAME).tolist():
                if start + query not in leaks and (_unit(turned[[query]]) @ _unit(known[[match]]).T).item() > _SAME:
                    leaks[start + query] = Leak(seen_paths[match], tested_paths[start + query])
    return [leaks[index] for index in sorted(leaks)]


def _thumbnails(data: Dataset, paths: Sequence[Path]) -> NDArray[np.uint8]:
    def thumbnail(path: Path) -> Image.Image:
        image = Image.fromarray(data.stretch.apply(read_rgb(path)[0]).transpose(1, 2, 0))
        return image.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)

    return np.stack([np.asarray(thumbnail(path)) for path in tracked(paths, "Comparing images", len(paths))])


def _shrink(thumbnails: NDArray[np.uint8]) -> NDArray[np.float32]:
    return np.asarray(thumbnails.reshape(-1, _SIDE // 4, 4, _SIDE // 4, 4).mean((2, 4), dtype=np.float32))


def _unit(images: NDArray[np.uint8] | NDArray[np.float32]) -> NDArray[np.float32]:
    """Vectors whose dot product is the correlation. A blank image matches nothing."""
    vectors = images.reshape(len(images), -1).astype(np.float32)
    vectors -= vectors.mean(1, keepdims=True)
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1))
