"""Writing and reading the GeoPackage layers of a result."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import shapely
from numpy.typing import NDArray
from pyogrio import raw

from groundshift.imagery.grid import Grid
from groundshift.imagery.vectors import Shapes, ogr_path

Columns = Mapping[str, NDArray[Any]]


def append_layer(
    path: Path, layer: str, kind: str, shapes: Shapes, columns: Columns, grid: Grid, about: dict[str, str] | None = None
) -> None:
    """`shapes` are in the grid's pixels."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")  # plain PNGs are mapped in pixels
        raw.write(
            ogr_path(path),
            shapely.to_wkb(grid.place_shapes(shapes)),
            list(columns.values()),
            list(columns),
            layer=layer,
            driver="GPKG",
            geometry_type=kind,
            promote_to_multi=kind.startswith("Multi"),
            crs=grid.crs.to_wkt() if grid.crs else None,
            layer_metadata=about,
            append=path.exists(),
            dataset_options={"VERSION": "1.2"},  # which every QGIS 3 opens without a warning
        )


def read_layer(path: Path, grid: Grid, **selection: Any) -> tuple[Shapes, Columns]:
    """In the grid's pixels. `selection` is pyogrio's, such as `sql` or `bbox`."""
    about, _, outlines, values = raw.read(ogr_path(path), **selection)
    shapes = grid.locate_shapes(shapely.from_wkb(outlines))
    return shapes, dict(zip(about["fields"], values, strict=True))
