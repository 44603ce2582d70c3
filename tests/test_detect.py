import json
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import rasterio
from helpers import CLASSES, UTM, command, planted_pair, save, save_geotiff
from rasterio.enums import ColorInterp

import groundshift
from groundshift import GroundshiftError
from groundshift.results.folder import FILES

BEFORE, AFTER, MASK = planted_pair(500, 200, 300)


@pytest.fixture
def dates(tmp_path):
    return save_geotiff(tmp_path / "before.tif", BEFORE), save_geotiff(tmp_path / "after.tif", AFTER)


@pytest.fixture
def detect(trained, tmp_path):
    return lambda before, after, **options: groundshift.detect(
        before, after, tmp_path / "out", model=trained, **options
    )


def visible(folder):
    return {path.name for path in folder.iterdir()} - {".lock"}


def test_a_scene_of_many_tiles(dates, detect, tmp_path):
    result = detect(*dates)
    assert visible(result.folder) == set(FILES)
    assert (result.crs, result.transform, result.classes) == (UTM["crs"], UTM["transform"], CLASSES)
    assert groundshift.score(result.folder / "change.tif", save_geotiff(tmp_path / "truth.tif", MASK)).fscd > 0.85
    assert 33 <= result.read_confidence().min() < result.read_confidence().max() <= 100
    assert result.summary["inputs"]["after"]["name"] == "after.tif"
    assert tmp_path.parent.name not in json.dumps(result.summary)


@pytest.mark.parametrize("size", [(1, 1), (31, 300), (129, 257)])
def test_plain_images_of_any_size_are_mapped_in_pixels(detect, tmp_path, size):
    window = np.s_[: size[0], : size[1]]
    result = detect(save(tmp_path / "a.png", BEFORE[window]), save(tmp_path / "b.png", AFTER[window]))
    assert result.read_change().shape == size and result.crs is None
    assert {entry["area_m2"] for entry in result.summary["classes"]} == {None}


def test_gaps_on_either_date_are_not_observed(detect, tmp_path):
    before, alpha = BEFORE.copy(), np.full(MASK.shape, 255, np.uint8)
    before[:140, :140], alpha[190:] = 0, 0
    before[150, 150, 0] = 0  # one dark band is not a gap
    gaps = (before == 0).all(2) | (alpha == 0)
    result = detect(
        save_geotiff(tmp_path / "a.tif", before, nodata=0), save_geotiff(tmp_path / "b.tif", np.dstack([AFTER, alpha]))
    )
    assert np.array_equal(result.read_change() == 255, gaps) and np.array_equal(result.read_confidence() == 255, gaps)
    assert result.summary["not_observed"] == {"pixels": gaps.sum(), "area_m2": pytest.approx(gaps.sum() / 4, rel=0.01)}


def test_near_infrared_tagged_as_alpha_is_not_a_mask(dates, detect, tmp_path):
    infrared = np.random.default_rng(0).integers(0, 200, MASK.shape, np.uint8)
    with rasterio.open(save_geotiff(dates[0], np.dstack([BEFORE, infrared]))) as file:
        assert file.colorinterp[3] == ColorInterp.alpha
    assert detect(*dates).summary["not_observed"]["pixels"] == 0


def test_deep_images_are_scaled_and_nan_is_not_observed(detect, tmp_path):
    before, after = BEFORE / np.float32(255), AFTER.astype(np.uint16) * 40
    before[:3], after[9, 9] = np.nan, 65535
    result = detect(save_geotiff(tmp_path / "a.tif", before), save_geotiff(tmp_path / "b.tif", after))
    assert len(result.summary["corrections"]) == 2
    assert (result.read_change()[:3] == 255).all() and (result.read_change() == MASK)[3:].mean() > 0.9


def test_bands_come_from_their_names_or_the_flag(dates, detect):
    expected = detect(*dates).read_change()
    for path, image in zip(dates, (BEFORE, AFTER), strict=True):
        save_geotiff(path, image[..., [2, 1, 0, 0, 0]])
    assert "taken as red, green and blue" in detect(*dates, overwrite=True).summary["corrections"][0]
    assert np.array_equal(detect(*dates, bands=[3, 2, 1], overwrite=True).read_change(), expected)
    for path in dates:
        with rasterio.open(path, "r+") as file:
            file.descriptions = ("Blue", "Green", "Red", "NIR", "SWIR")
    assert np.array_equal(detect(*dates, overwrite=True).read_change(), expected)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: save_geotiff(path, BEFORE[:100]), "300x100 px"),
        (lambda path: save_geotiff(path, BEFORE, crs="EPSG:32635"), "coordinate systems differ"),
        (
            lambda path: save_geotiff(path, BEFORE, transform=UTM["transform"] @ rasterio.Affine.translation(2, 0)),
            "apart",
        ),
        (lambda path: save(path, BEFORE), "only one is georeferenced"),
        (lambda path: path.write_text("not an image"), "before.tif cannot be read"),
        (lambda path: path.write_bytes(path.read_bytes()[:120_000]), "before.tif cannot be read"),
        (Path.unlink, "does not exist"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_no_result(dates, trained, cli, tmp_path, spoil, message):
    spoil(dates[0])
    (tmp_path / "out").mkdir()
    finished = cli("detect", *dates, "-o", tmp_path / "out", "--model", trained.folder)
    assert finished.code == 2 and message in finished.err
    assert not visible(tmp_path / "out")


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_a_truncated_plain_image_is_refused(detect, tmp_path, suffix):
    before, after = save(tmp_path / f"a{suffix}", BEFORE[:100, :100]), save(tmp_path / "b.png", AFTER[:100, :100])
    before.write_bytes(before.read_bytes()[: before.stat().st_size // 2])
    with pytest.raises(GroundshiftError, match="cannot be read"):
        detect(before, after)


def test_a_scene_past_the_limit_is_refused_at_once(detect, tmp_path):
    path = tmp_path / "huge.vrt"
    path.write_text('<VRTDataset rasterXSize="900000" rasterYSize="9"><VRTRasterBand dataType="Byte"/></VRTDataset>')
    with pytest.raises(GroundshiftError, match="the limit is"):
        detect(path, path)


def test_a_result_is_reused_or_protected(dates, detect):
    result = detect(*dates)
    (result.folder / "labels.gpkg").write_text("mine")
    written = (result.folder / "change.tif").stat().st_mtime_ns
    assert detect(*dates).summary == result.summary
    save_geotiff(dates[1], BEFORE)
    with pytest.raises(GroundshiftError, match="--overwrite"):
        detect(*dates)
    assert (result.folder / "change.tif").stat().st_mtime_ns == written
    assert (detect(*dates, overwrite=True).read_change() > 0).mean() < 0.01
    assert (result.folder / "labels.gpkg").read_text() == "mine"


def test_a_full_disk_keeps_the_earlier_result(dates, detect, trained):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (8_000, 8_000))

    folder = detect(*dates).folder
    earlier = {name: (folder / name).read_bytes() for name in FILES}
    arguments = command("detect", *dates, "-o", folder, "--model", trained.folder, "--overwrite")
    finished = subprocess.run(arguments, capture_output=True, text=True, preexec_fn=limit_file_size)
    assert finished.returncode == 2 and "disk" in finished.stderr and "Traceback" not in finished.stderr
    assert {name: (folder / name).read_bytes() for name in visible(folder)} == earlier
