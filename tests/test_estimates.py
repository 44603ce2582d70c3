"""Samples, estimates, and samples that are filled in elsewhere."""

import csv

import geopandas
import numpy as np
import pyogrio
import pytest
from scenes import BUILT, GROUND, TRUTH, save_boxes

import groundshift
from groundshift import GroundshiftError
from groundshift.results.checks.design import allocate, draw
from groundshift.results.checks.estimates import Stratum, estimate
from groundshift.results.checks.samples import current_sample


def test_the_example_of_olofsson_2014():
    pixels = [200_000, 150_000, 3_200_000, 6_450_000]
    strata = [Stratum(str(value), value, count, count * 0.09) for value, count in enumerate(pixels)]
    found = estimate(strata, np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]]))
    published = [(21_158, 6_158), (11_686, 3_756), (285_770, 15_510), (581_386, 16_282)]
    assert [(round(own["estimate"]), round(1.96 * own["standard_error"])) for own in found["classes"]] == published
    for kind, figures in (("users", [0.88, 0.73, 0.93, 0.96]), ("producers", [0.75, 0.85, 0.93, 0.96])):
        assert [round(own[f"{kind}_accuracy"]["estimate"], 2) for own in found["classes"]] == figures
    assert round(found["overall_accuracy"]["estimate"], 2) == 0.95


def test_the_interval_where_nothing_is_found_and_where_all_was_seen():
    nothing = estimate([Stratum("unchanged", 0, 10**6, 1e6)], np.array([[400, 0]]))["classes"][1]
    assert nothing["estimate"] == nothing["low"] == 0 and 4000 < nothing["high"] < 9200
    census = estimate([Stratum("unchanged", 0, 30, 30), Stratum("a", 1, 9, 9)], np.array([[28, 2], [1, 8]]))["classes"][
        1
    ]
    assert (census["low"], census["high"]) == pytest.approx((10, 10))


@pytest.mark.parametrize("missed", [0, 0.002, 0.02])
def test_the_interval_covers_rare_change(missed):
    """Synthetic. benchmarks/interval_coverage.py does this on real maps."""
    strata = [Stratum("unchanged", 0, 900_000, 9e5), Stratum("a", 1, 20_000, 2e4), Stratum("near", 0, 80_000, 8e4)]
    shares, sizes, rng = np.array([missed, 0.7, 0.05]), allocate(strata, 400), np.random.default_rng(0)
    truth, covered = shares @ [each.size for each in strata], 0
    for hits in rng.binomial(sizes, shares, (300, 3)):
        found = estimate(strata, np.c_[sizes - hits, hits], draws=1000)["classes"][1]
        covered += found["low"] <= truth <= found["high"]
    assert covered >= 0.92 * 300


def test_a_sample_is_seeded_stratified_and_on_observed_ground(mapped, tmp_path):
    wide = (np.tile(image, (1, 4, 1)) for image in (GROUND, BUILT))  # several blocks
    result = mapped(*wide, masks=[str(save_boxes(tmp_path / "mask.gpkg", [(0, 230, 1280, 256)]))])
    strata, points = draw(result, 200, seed=1)
    assert (strata, points) == draw(result, 200, seed=1) != draw(result, 200, seed=2)
    assert [each.units for each in strata[1:]] == [12 * 30 * 36, 12 * (62 * 68 - 30 * 36) - 4 * 2 * 62]
    assert sum(each.units for each in strata) == 230 * 1280 and len({(p["row"], p["column"]) for p in points}) == 200
    change = result.read_change()
    assert all(change[point["row"], point["column"]] == strata[point["stratum"]].value for point in points)
    assert {point["stratum"] for point in points[:6]} == {0, 1, 2}


@pytest.fixture
def exported(dates, tmp_path):
    """A map that misses a roof, and its sample's rows with the true answers."""
    result = groundshift.detect(*dates, tmp_path / "out", spectral=True)
    groundshift.review(result.folder, export_sample=tmp_path / "sample.csv", points=60)
    with (tmp_path / "sample.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["id", "answer", "choices", "longitude", "latitude"] and not any(
        row["answer"] for row in rows
    )
    points = current_sample(result.folder, result.summary).points
    return result, [(p["id"], "change" if TRUTH[p["row"], p["column"]] else "unchanged") for p in points]


def test_a_sample_as_spreadsheets_save_it(exported, tmp_path):
    result, rows = exported
    rows[-1] = rows[-1][0], "can't tell"
    spelt = {"change": " Change", "unchanged": "No change", "can't tell": "Can\N{RIGHT SINGLE QUOTATION MARK}t tell"}
    texts = [
        "id,answer\n" + "".join(f"{key},{answer}\n" for key, answer in rows),
        "\ufeffMy sample;;\r\n\r\nAnswer ;note;ID\r\n"
        + "".join(f"{spelt[a]};x,y;{k.upper()}\r\n;;\r\n" for k, a in rows[::-1]),
        "id\tanswer\n"
        + "".join(f"{key}\t{ {'change': 1, 'unchanged': 0}.get(answer, '?') }\n" for key, answer in rows),
    ]
    for text in texts:
        (tmp_path / "filled.csv").write_text(text, "utf-8", newline="")
        summary = groundshift.review(result.folder, import_sample=tmp_path / "filled.csv").summary
        assert [(p["id"], p["answer"]) for p in current_sample(result.folder, summary).points] == rows
    check = summary["check"]
    assert (check["answered"], check["cannot_tell"]) == (60, 1)
    assert check["classes"][1]["low"] <= TRUTH.sum() / 4 <= check["classes"][1]["high"]
    assert "95% range" in (result.folder / "report.html").read_text("utf-8")


def test_a_workbooks_estimate_reaches_the_terminal_and_the_table(exported, tmp_path, cli):
    result, rows = exported
    pyogrio.write_dataframe(geopandas.GeoDataFrame(rows, columns=["id", "answer"]), tmp_path / "filled.xlsx")
    printed = cli("review", result.folder, "--import-sample", tmp_path / "filled.xlsx").out
    found = groundshift.Result(result.folder).summary["check"]["classes"][1]
    assert f"{found['low']:,.0f} to {found['high']:,.0f}" in printed and "60 of 60" in printed
    with (result.folder / "summary.csv").open() as file:
        assert float(list(csv.DictReader(file))[1]["estimate_m2"]) == round(found["estimate"], 2)


def test_a_sample_from_qgis_mistakes_and_a_new_map(exported, dates, tmp_path):
    result, rows = exported
    for text, message in (
        (f"id,answer\n{rows[0][0]},change\n{rows[1][0]},maybe", "'maybe' at .* Use: unchanged, change"),
        (f"id,answer\n{rows[0][0]},change\n{rows[0][0]},unchanged", "two different answers"),
        ("id,answer\n7,change", "not in this sample"),
        ("id,class\n7,change", "no columns 'id' and 'answer'"),
    ):
        (tmp_path / "bad.csv").write_text(text)
        with pytest.raises(GroundshiftError, match=message):
            groundshift.review(result.folder, import_sample=tmp_path / "bad.csv")
    assert not any(point["answer"] for point in current_sample(result.folder, result.summary).points)
    with pytest.raises(GroundshiftError, match="may hold answers"):
        groundshift.review(result.folder, export_sample=tmp_path / "sample.csv")

    groundshift.review(result.folder, export_sample=tmp_path / "sample.gpkg")
    layer = geopandas.read_file(tmp_path / "sample.gpkg")
    layer.assign(answer=[answer for _, answer in rows]).to_file(tmp_path / "filled.gpkg")
    checked = groundshift.review(result.folder, import_sample=tmp_path / "filled.gpkg").summary["check"]
    assert checked["answered"] == 60

    other = groundshift.detect(*dates, result.folder, spectral=True, min_area=5000, overwrite=True).summary
    assert other["check"] is None and other["earlier_checks"][0]["answered"] == 60
    assert groundshift.detect(*dates, result.folder, spectral=True, overwrite=True).summary["check"] == checked
