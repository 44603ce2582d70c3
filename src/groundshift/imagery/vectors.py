"""A file of polygons, laid on an image's grid."""

from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio import features
from rasterio.crs import CRS

from groundshift.errors import GroundshiftError
from groundshift.imagery.grid import Grid, transformer

MAX_POLYGONS = 1_000_000
SUFFIXES = (".gpkg", ".geojson", ".json", ".geojsonl", ".shp", ".zip", ".kml", ".kmz", ".gml", ".fgb")


class Polygons:
    def __init__(self, path: Path, grid: Grid, reach: Any) -> None:
        """`reach` is a shape in the pixels of `grid`; what lies far from it is dropped."""
        self._grid = grid
        shapes, crs = _read(path)
        if grid.crs is None:  # plain images have only their own coordinates, whatever the file assumes
            crs = None
        elif crs is None or (crs != grid.crs and not transformer(crs, grid.crs)):
            raise GroundshiftError(
                f"{path} has no coordinate system that places it on Earth. Keep a shapefile's .prj file beside it, "
                "or save the layer again with its coordinate system."
            )
        elif crs.is_geographic and np.abs(shapely.total_bounds(shapes)[[1, 3]]).max() > 90:
            raise GroundshiftError(
                f"{path} should hold longitudes and latitudes, in that order, but its numbers are too large. "
                "Save it as a GeoPackage with its true coordinate system."
            )
        if crs and grid.crs and crs != grid.crs:
            shapes = _near(shapes, crs, grid, reach)
        placed = shapely.transform(shapes, lambda x, y: grid.locate(crs, x, y), interleaved=False)
        self.shapes = _polygons(placed)
        self._tree = shapely.STRtree(self.shapes)

    def cover(self, grid: Grid) -> NDArray[np.bool_]:
        """The pixels whose centres lie inside, on any grid in the same coordinates."""
        to_own = ~self._grid.transform @ grid.transform
        bounds = shapely.MultiPoint([to_own @ (-1, -1), to_own @ (grid.width + 1, grid.height + 1)]).bounds
        clipped = shapely.clip_by_rect(self.shapes[self._tree.query(shapely.box(*bounds))], *bounds)
        if not len(clipped := clipped[shapely.area(clipped) > 0]):
            return np.zeros(grid.shape, bool)
        return np.asarray(features.geometry_mask(list(clipped), grid.shape, to_own, invert=True))


def _read(path: Path) -> tuple[NDArray[np.object_], CRS | None]:
    if not path.exists():
        raise GroundshiftError(f"{path} does not exist. Check the path.")
    layers = {}
    try:
        for name, kind in pyogrio.list_layers(path):
            if kind is None:  # a table, such as QGIS's styles
                continue
            if pyogrio.read_info(path, layer=name, force_feature_count=True)["features"] > MAX_POLYGONS:
                raise GroundshiftError(f"{path} is past the limit of {MAX_POLYGONS:,} polygons. Cut it to the scene.")
            about, _, outlines, _ = pyogrio.raw.read(path, layer=name, columns=[], force_2d=True)
            if len(shapes := _polygons(shapely.from_wkb(outlines, on_invalid="fix"))):
                layers[name] = shapes, CRS.from_user_input(about["crs"]) if about["crs"] else None
    except (DataSourceError, DataLayerError) as error:
        raise GroundshiftError(
            f"{path} cannot be read as polygons ({error}). Give a GeoPackage, GeoJSON, shapefile or KML file."
        ) from error
    if not layers:
        raise GroundshiftError(f"{path} holds no polygons that can be read. Draw areas, not lines or points.")
    if len(layers) > 1 and path.suffix.lower() not in (".kml", ".kmz"):  # whose layers are only folders
        raise GroundshiftError(f"{path} has several layers ({', '.join(layers)}). Save the one you mean by itself.")
    return np.concatenate([shapes for shapes, _ in layers.values()]), next(iter(layers.values()))[1]


def _polygons(shapes: NDArray[np.object_]) -> NDArray[np.object_]:
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(shapes, method="structure")))
    return np.asarray(parts[shapely.area(parts) > 0])


def _near(shapes: NDArray[np.object_], crs: CRS, grid: Grid, reach: Any) -> NDArray[np.object_]:
    """Cut to the scene, which is all that its projection need hold, and with sides short enough to bend."""
    convert: Any = transformer(grid.crs, crs)
    scene = shapely.transform(reach.buffer(reach.length / 50 + 2).envelope, grid.place, interleaved=False)
    left, bottom, right, top = convert.transform_bounds(*scene.bounds)
    spans = [(left, right)] if left < right else [(left, 360), (-360, right)]  # across the 180th meridian
    clipped = np.concatenate([shapely.clip_by_rect(shapes, west, bottom, east, top) for west, east in spans])
    return np.asarray(shapely.segmentize(_polygons(clipped), (top - bottom) / 64))
