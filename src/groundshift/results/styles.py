"""Side files that make QGIS, and other programs built on GDAL, show class names and colours."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

from groundshift.classes import UNCHANGED, class_colour, class_hex
from groundshift.results.names import STYLES


def write_styles(folder: Path, classes: Sequence[str]) -> None:
    for name, build in zip(STYLES, (_category_names, _raster_style, _polygon_style), strict=True):
        ElementTree(build(classes)).write(folder / name, encoding="utf-8")


def _category_names(classes: Sequence[str]) -> Element:
    root = Element("PAMDataset")
    names = SubElement(SubElement(root, "PAMRasterBand", band="1"), "CategoryNames")
    for name in classes:
        SubElement(names, "Category").text = name
    return root


def _raster_style(classes: Sequence[str]) -> Element:
    """Unchanged ground is clear, so that the images show through. What was not observed is a grey veil."""
    root = Element("qgis", version="3.16")
    attributes = {"type": "paletted", "band": "1", "opacity": "1", "nodataColor": "110,110,110,160"}
    palette = SubElement(SubElement(SubElement(root, "pipe"), "rasterrenderer", attributes), "colorPalette")
    for value, name in enumerate(classes):
        colour, alpha = class_hex(value), "0" if value == UNCHANGED else "255"
        SubElement(palette, "paletteEntry", value=str(value), label=name, color=colour, alpha=alpha)
    return root


def _polygon_style(classes: Sequence[str]) -> Element:
    root = Element("qgis", version="3.16", styleCategories="Symbology")
    renderer = SubElement(root, "renderer-v2", type="categorizedSymbol", attr="value")
    categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    for value, name in list(enumerate(classes))[1:]:
        SubElement(categories, "category", value=str(value), symbol=str(value), label=name, render="true")
        fill = SubElement(SubElement(symbols, "symbol", type="fill", name=str(value)), "layer", {"class": "SimpleFill"})
        colour = ",".join(map(str, class_colour(value)))
        for key, setting in (("color", f"{colour},110"), ("outline_color", f"{colour},255"), ("outline_width", "0.3")):
            SubElement(fill, "prop", k=key, v=setting)
    return root
