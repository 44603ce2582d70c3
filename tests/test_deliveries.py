"""Files, folders and URLs, their bands and their dates."""

import json
import subprocess
import sys
import zipfile
from datetime import date
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from helpers import SHARED, UTM, needs_shared, save, save_geotiff
from PIL import Image
from rasterio.control import GroundControlPoint
from scenes import BUILT, GROUND, TRUTH, at, corrected, iou, said

from groundshift import GroundshiftError
from groundshift.imagery import opening
from groundshift.imagery.bands import Band, choose_bands
from groundshift.imagery.dates import parse_date


def is_right(result):
    return np.array_equal(result.read_change(), TRUTH)


def test_a_folder_of_tiles_is_one_image(mapped, tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "_MOST_OPEN", 3)
    folder = tmp_path / "tiles"
    for top in (0, 100, 200):
        for left in (0, 130, 260):
            save_geotiff(folder / f"{top}/Tile_{left}.TIF", BUILT[top : top + 110, left : left + 130], **at(left, top))
    save(folder / "browse.jpg", GROUND)
    for clutter in ("Thumbs.db", "._Tile_0.tif", "licence.txt"):
        (folder / clutter).write_text("x")
    result = mapped(GROUND, folder)
    assert is_right(result) and said(result, "joined 9 tiles") and result.transform == UTM["transform"]

    (folder / "100/Tile_130.TIF").unlink()
    assert mapped(GROUND, folder).summary["not_observed"]["pixels"] == 90 * 130


@pytest.mark.parametrize(
    "names",
    [
        ["T36RXV_B04_10m", "T36RXV_B03_10m", "T36RXV_B02_10m", "T36RXV_B08_10m", "T36RXV_B8A_20m"],
        ["LC08_L2SP_SR_B4", "LC08_L2SP_SR_B3", "LC08_L2SP_SR_B2", "LC08_L2SP_SR_B1", "LC08_L2SP_SR_B5"],
        ["LT05_L1TP_B3", "LT05_L1TP_B2", "LT05_L1TP_B1", "LT05_L1TP_B4"],
        ["Red", "GREEN", "blue", "nir", "red_edge"],
        ["red_river_b4", "red_river_b3", "red_river_b2"],
    ],
    ids=lambda names: names[0],
)
def test_a_folder_with_a_file_for_each_band(mapped, tmp_path, names):
    for band, name in enumerate(names):
        save_geotiff(tmp_path / f"bands/{name}.tif", BUILT[..., band] if band < 3 else GROUND[::-1, :, 0])
    coarse = UTM["transform"] @ rasterio.Affine.scale(2)
    save_geotiff(tmp_path / f"bands/coarse/{names[0]}.tif", GROUND[::2, ::2, 0], transform=coarse)
    result = mapped(GROUND, tmp_path / "bands")
    assert is_right(result) and not said(result, "guessed")


def test_a_folder_of_two_dates_is_not_one_image(mapped, tmp_path):
    save_geotiff(tmp_path / "both/2016.tif", GROUND)
    save_geotiff(tmp_path / "both/2020.tif", BUILT)
    with pytest.raises(GroundshiftError, match=r"2016.tif and 2020.tif .* same ground"):
        mapped(GROUND, tmp_path / "both")


def test_other_formats(mapped, tmp_path):
    tiff = save_geotiff(tmp_path / "a.tif", BUILT)
    for name, driver in (("a.img", "HFA"), ("a.vrt", "VRT"), ("envi.dat", "ENVI"), ("a.png", "PNG")):
        rasterio.shutil.copy(tiff, tmp_path / name, driver=driver)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tiff, "a.tif")
    for address in ("a.img", "a.vrt", "envi.dat", "envi.hdr", "a.png"):
        assert is_right(mapped(GROUND, tmp_path / address)), address
    assert is_right(mapped(GROUND, f"/vsizip/{tmp_path}/a.zip/a.tif"))
    (tmp_path / "envi.dat").write_bytes((tmp_path / "envi.dat").read_bytes()[:-5000])
    with pytest.raises(GroundshiftError, match="shorter than its header"):
        mapped(GROUND, tmp_path / "envi.dat")


def test_control_points_place_a_raw_scene(mapped, tmp_path):
    corners = [(row, column) for row in (0, 256) for column in (0, 320)]
    points = [GroundControlPoint(row, column, *UTM["transform"] @ (column, row)) for row, column in corners]
    raw = save_geotiff(tmp_path / "raw.tif", GROUND, transform=None, gcps=points)
    assert iou(mapped(raw, BUILT).read_change() == 1, TRUTH) > 0.98


def test_a_wide_file_in_rows_is_read_through_a_tiled_copy(mapped, monkeypatch):
    monkeypatch.setattr(opening, "CACHE_BYTES", 1000)
    result = mapped(GROUND, BUILT)
    assert is_right(result) and not (result.folder / ".unfinished").exists()


@pytest.fixture
def server(tmp_path):
    """In a process of its own, since GDAL holds Python's lock while it waits."""
    command = [sys.executable, Path(__file__).with_name("range_server.py")]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        yield f"127.0.0.1:{process.stdout.readline().strip()}"
        process.kill()


def test_a_url_is_read_and_its_secrets_are_kept(mapped, tmp_path, server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    rasterio.shutil.copy(save_geotiff(tmp_path / "a.tif", BUILT), tmp_path / "cog.tif", driver="COG")
    result = mapped(GROUND, f"http://me:hunter2@{server}/cog.tif?token=hunter2")
    assert is_right(result) and result.summary["inputs"]["after"]["name"] == "cog.tif"
    assert "hunter2" not in json.dumps(result.summary)
    with pytest.raises(GroundshiftError, match=r"absent\.tif cannot be read") as error:
        mapped(GROUND, f"http://me:hunter2@{server}/absent.tif?token=hunter2")
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("bands", "expected"),
    [
        ([Band("", meaning) for meaning in ("blue", "green", "red", "undefined")], (2, 1, 0)),
        ([Band(text, meaning) for text, meaning in (("Blue", "red"), ("Green", "green"), ("RED", "blue"))], (2, 1, 0)),
        ([Band(text) for text in ("Coastal blue", "Blue", "Green", "Red", "Red edge", "Near-infrared")], (3, 2, 1)),
        ([Band("", tags={"wavelength": length}) for length in ("0.83", "0.66", "0.56", "0.48")], (1, 2, 3)),
        ([Band(f"{length} nm") for length in (443, 490, 560, 665, 705)], (3, 2, 1)),
        ([Band(f"B{number}") for number in (2, 3, 4, 8)], (2, 1, 0)),
        ([Band(f"B{number}") for number in (*range(1, 9), "8A", *range(9, 13))], (3, 2, 1)),
        ([Band("", "gray")], (0,)),
    ],
)
def test_colours_are_found_without_guessing(bands, expected):
    choice = choose_bands(bands, "file", "uint16")
    assert choice.bands == expected and "guess" not in (choice.note or "")


def test_a_guess_is_stated_and_the_flag_overrides_it(mapped):
    thirteen = BUILT[..., [0, 2, 1, 0, *[1] * 9]]
    result = mapped(GROUND, thirteen)
    assert is_right(result) and said(result, "guessed that red, green and blue are 4, 3, 2")
    result = mapped(GROUND, BUILT[..., [1, 2, 0, 0, 0]], after_bands=["3", 1, 2])
    assert is_right(result) and not said(result, "guessed")
    with pytest.raises(GroundshiftError, match="no band '4'"):
        mapped(GROUND, BUILT, after_bands=[4, 3, 2])


def test_grey_against_colour_and_a_palette(mapped, tmp_path):
    darkened = np.where(TRUTH, 3, GROUND.mean(2)).astype(np.uint8)
    result = mapped(GROUND, darkened)
    assert iou(result.read_change() == 1, TRUTH) > 0.95 and said(result, "compared in grey")
    palette = save(tmp_path / "p.png", Image.fromarray(BUILT).quantize())
    assert is_right(mapped(save(tmp_path / "a.png", GROUND), palette))


@pytest.mark.parametrize(
    "text",
    ["2023-02-26", "2023/2/26", "20230226", "26.02.2023", "2/26/2023", " 26 Feb 2023", "2023:02:26 10:00:00"],
)
def test_spellings_of_a_date(text):
    assert parse_date(text) == date(2023, 2, 26)


def test_dates_are_recorded_and_their_order_is_checked(mapped, tmp_path):
    later = save_geotiff(tmp_path / "city_20240301.tif", GROUND)
    with rasterio.open(earlier := save_geotiff(tmp_path / "b.tif", BUILT), "r+") as file:
        file.update_tags(ACQUISITION_DATE="2023-10-05T08:00:00Z", TIFFTAG_DATETIME="2025:01:01 00:00:00")
    with pytest.raises(GroundshiftError, match=r"2024-03-01, by its name.* is later .*2023-10-05.*--any-order"):
        mapped(later, earlier)
    inputs = mapped(later, earlier, any_order=True).summary["inputs"]
    assert (inputs["before"]["date"], inputs["after"]["date"]) == ("2024-03-01", "2023-10-05")
    assert mapped(later, earlier, before_date="1 May 2020").summary["inputs"]["before"]["date"] == "2020-05-01"
    for text, cause in (("03/04/2020", "more than one day"), ("May 2020", "more than one day"), ("soon", "not a date")):
        with pytest.raises(GroundshiftError, match=cause):
            mapped(later, earlier, before_date=text)


@needs_shared
@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("tornado-tiles/pre", "tornado-tiles/post", ["joined 4 tiles", "warped from EPSG:26915"]),
        ("naip/riverside_2016*", "naip/riverside_2020*", ["not used as a mask"]),
        ("sentinel2-bands/imgs_1", "sentinel2-bands/imgs_2", ["bands B4, B3, B2"]),
        ("sentinel2-jp2/tgt*", "sentinel2-jp2/ref*", ["black collar", "thick cloud", "before: moved 0.6"]),
        ("landsat-envi/2000TM", "landsat-envi/2003TM", ["B3, B2, B1, by their wavelengths"]),
    ],
)
def test_real_deliveries(before, after, expected):
    with corrected(*(next((SHARED / "as-delivered").glob(name)) for name in (before, after))) as pair:
        patch = pair.read(pair.grid.resized(100, 100))
    assert all(words in " ".join(pair.corrections) for words in expected)
    assert patch.observed.mean() > 0.6
    assert np.corrcoef(patch.before[1][patch.observed], patch.after[1][patch.observed])[0, 1] > 0.2
