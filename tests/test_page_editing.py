"""In Chromium: labelling, deciding and checking, and slips that must alter nothing."""

import re

import pytest
import shapely
from app import reviewing
from browsing import (
    all_saved,
    answer,
    choose,
    click,
    drag,
    inspect,
    labels_on_disk,
    name_class,
    on_screen,
    open_app,
    pick,
    rectangle,
)
from playwright.sync_api import expect
from scenes import LABELS, TENT, TRUTH, iou

from groundshift.files import write_json
from groundshift.results.result import Result
from groundshift.reviewing.outlines import Outliner

HOSTILE = "<script>alert(1)</script>"


def shapes(app):
    return [shapely.geometry.shape(record["geometry"]) for record in app.get("work")["label"].values()]


def test_from_no_labels_to_a_checked_estimate(page, project):
    with reviewing(project.plain) as app:
        open_app(page, app).click("#update")
        expect(page.locator("#error")).to_contain_text("no label of change")
        name_class(page, HOSTILE)
        for name, box in LABELS[:4]:
            page.keyboard.press("2" if name == "new roof" else "0")
            rectangle(page, box)
        inspect(page, 245, 200, "region").get_by_text("Reject").click()
        expect(page.locator("#decisions")).to_contain_text("change → unchanged")
        expect(page.locator("#map-status")).to_contain_text("out of date")
        other = open_app(page.context.new_page(), app)
        page.evaluate("void teachMap.setZoom(-0.25)")  # between whole levels of tiles
        page.click("#update")
        for tab in (page, other):
            expect(tab.locator("#totals")).to_contain_text(HOSTILE)
            expect(tab.locator("#map-status")).to_be_hidden()
            expect(tab.locator("#classes button")).to_have_count(3)
        assert iou(app.settled().read_change()[:170] == 1, TRUTH[:170]) > 0.9

        page.click("#check-tab")
        page.click("#sample")
        expect(page.locator("#count")).to_contain_text("40 to go")
        for point in app.workspace.sample().points[:10]:
            answer(page, "1" if TRUTH[point["row"], point["column"]] else "0")
        answer(page, "c")
        expect(page.locator("#findings")).to_contain_text(re.compile(r"10 usable answers.*for 1 more", re.DOTALL))
        page.goto(f"{app.url}report")
        expect(page.locator(".card").first).to_contain_text(re.compile(r"alert\(1\).*95% range", re.DOTALL))

        name_class(other, "crater")  # which the map lacks
        other.click("#check-tab")
        other.locator("#choices button", has_text="crater").click()
        expect(other.locator("#findings")).to_contain_text("Crater")


def test_thirty_objects_take_under_45_actions(page, project, monkeypatch):
    """The outlines here are discs. test_review.py has the real ones."""
    dates = []

    def disc(self, view, clicks):
        dates.append(view.date)
        return shapely.Point(clicks[0][:2]).buffer(9 / len(clicks))

    monkeypatch.setattr(Outliner, "outline", disc)
    monkeypatch.setattr(Outliner, "warm", lambda *given: None)
    with reviewing(project.plain) as app:
        name_class(open_app(page, app), "tent")  # three actions
        page.keyboard.press("o")
        for number in range(30):
            if number == 20:
                page.keyboard.press("0")
            click(page, 20 + 30 * (number % 10), 40 + 80 * (number // 10))
        all_saved(page)
        assert list(labels_on_disk(project.plain)["class"]) == ["tent"] * 20 + ["unchanged"] * 10

        page.keyboard.press("2")
        page.locator("#map-before").click()
        click(page, 166, 128)
        all_saved(page)
        assert dates[-3:] == [1, 0, 0] and shapes(app)[30].length == pytest.approx(28, abs=1) and len(shapes(app)) == 31

        held = []
        page.route("**/outline*", lambda route: held.append(route))
        with page.expect_request("**/outline*"):
            click(page, 300, 240)
        page.keyboard.press("Control+z")  # while the outline is awaited
        held[0].continue_()
        expect(page.locator("#redo")).to_be_enabled()
        click(page, 100, -30)  # off the image
        all_saved(page)
        assert len(shapes(app)) == 31 and shapes(app)[30].length == pytest.approx(28, abs=1)


def test_another_click_on_a_footprint_changes_its_label(page, project):
    with reviewing(project.housed) as app:
        app.change("label", "a", {"class": "change", "geometry": app.get("found?x=9&y=9")[0]["geometry"]})
        open_app(page, app).keyboard.press("o")
        for at in (10, 20):
            click(page, at, at)
        all_saved(page)
        assert list(labels_on_disk(project.housed)["class"]) == ["unchanged"]


def test_the_pen_stays_on_and_draws_small_objects_and_corners_can_be_moved(page, project):
    with reviewing(project.plain) as app:
        open_app(page, app).keyboard.press("d")
        for left in (20, 60):
            for corner in ((left, 20), (left + 8, 20), (left + 8, 28), (left, 28), (left, 20)):
                click(page, *corner)
        for corner in ((100, 20), (140, 20), (140, 60)):
            click(page, *corner)
        page.keyboard.press("Escape")
        page.keyboard.press("Enter")
        page.keyboard.press("b")
        drag(page, (100, 100), (150, 100), (150, 150))
        rectangle(page, (200, 100, 260, 160))
        expect(inspect(page, 230, 130, "label")).to_be_visible()
        drag(page, (260, 160), (300, 200))
        all_saved(page)
        areas = shapely.area(shapes(app))
    assert len(areas) == 4 and areas[:2] == pytest.approx(64, rel=0.35) and areas[2] > 1000 and areas[3] > 5000


def test_a_save_that_ends_during_the_drag_of_a_corner_does_not_drop_it(page, project):
    with reviewing(project.plain) as app:
        open_app(page, app)
        held = []
        page.route("**/edits*", lambda route: held.append(route), times=1)
        rectangle(page, (200, 100, 260, 160))
        expect(inspect(page, 230, 130, "label")).to_be_visible()
        page.mouse.move(*on_screen(page, 260, 160))
        page.mouse.down()
        page.mouse.move(*on_screen(page, 270, 170), steps=3)
        held[0].continue_()
        all_saved(page)
        page.mouse.move(*on_screen(page, 300, 200), steps=3)
        page.mouse.up()
        all_saved(page)
        assert shapes(app)[0].area == pytest.approx(6000, rel=0.1)


def test_one_history_undoes_and_redoes_everything(page, project):
    with reviewing(project.plain) as app:
        open_app(page, app)
        app.ask("sample", {})
        steps = [
            lambda: name_class(page, "camp"),
            lambda: rectangle(page, (10, 10, 40, 40)),
            lambda: inspect(page, 60, 50, "region").get_by_text("Reject").click(),
            lambda: name_class(page, "Camp", "#rename"),
            lambda: page.click("#check-tab") or answer(page, "0"),
        ]
        states = []
        for step in [lambda: None, *steps]:
            step()
            all_saved(page)
            states.append(app.get("work"))
        assert states[-1]["class"]["camp"]["name"] == "Camp" and all(states[-1].values())
        for key, expected in (("Control+z", states[-2::-1]), ("Control+Shift+z", states[1:])):
            for state in expected:
                page.keyboard.press(key)
                all_saved(page)
                assert app.get("work") == state


def test_classes_stay_and_merge_only_when_asked(page, project):
    with reviewing(project.plain) as app:
        app.draw([LABELS[0], TENT])
        name_class(open_app(page, app), "empty")
        page.reload()
        expect(page.locator("#classes")).to_contain_text("empty0 labels")
        choose(page, "tent")
        for choice, classes in (("Cancel", 2), ("Merge", 1)):
            name_class(page, "New Roof", "#rename")
            page.get_by_role("button", name=choice, exact=True).click()
            all_saved(page)
            assert labels_on_disk(project.plain)["class"].nunique() == classes
        page.click("#undo")
        all_saved(page)
        assert list(labels_on_disk(project.plain)["class"]) == ["new roof", "tent"]


def test_no_slip_alters_data_and_the_last_decision_replaces_the_others(page, project):
    with reviewing(project.plain) as app:
        app.draw([LABELS[0]])
        expect(inspect(open_app(page, app), 60, 50, "label")).to_be_visible()
        choose(page, "unchanged")
        name_class(page, "camp")
        page.keyboard.press("1")
        page.locator("#inspector .region summary").click()
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Escape")
        expect(page.locator("#inspector")).to_be_hidden()
        page.keyboard.press("Delete")
        all_saved(page)
        assert list(labels_on_disk(project.plain)["class"]) == ["new roof"] and not app.get("work")["decision"]

        page.keyboard.press("ArrowUp")
        page.keyboard.press("l")
        for name in ("camp", "unchanged", "new roof"):
            pick(inspect(page, 60, 50, "region"), name)
            expect(page.locator("#inspector .label")).to_have_count(0)
            all_saved(page)
            app.settled()
        expect(page.locator("#decisions .row")).to_have_text(["region: change → new roofShowWithdraw"])
        expect(page.locator("#decisions .row")).to_be_in_viewport(ratio=1)


def test_an_answer_waits_for_its_pictures_and_a_correction_stays_in_place(page, project):
    with reviewing(project.plain) as app:
        app.ask("sample", {})
        page.route("**/tiles/**", lambda route: route.abort())
        open_app(page, app).click("#check-tab")
        page.keyboard.press("1")
        expect(page.locator("#count")).to_have_text("Place 1 of 40 (40 to go)")
        page.unroute("**/tiles/**")
        for key in "000":
            answer(page, key)
        for key in ("ArrowLeft", "ArrowLeft"):
            page.keyboard.press(key)
        answer(page, "1")
        expect(page.locator("#count")).to_have_text("Place 2 of 40 (37 to go)")
        expect(page.locator("#choices [aria-pressed=true]")).to_have_text("1change")


def test_a_reload_keeps_the_tab_and_the_view_and_a_phone_shows_it_all(page, project):
    with reviewing(project.plain) as app:
        app.ask("sample", {})
        view = "[teachMap.getCenter().lat, teachMap.getCenter().lng, teachMap.getZoom()]"
        open_app(page, app).evaluate("void teachMap.setView([50, 60], 3)")
        page.click("#check-tab")
        page.set_viewport_size({"width": 390, "height": 664})
        page.reload()
        expect(page.locator("#count")).to_be_visible()
        header, picture = (page.locator(each).bounding_box() for each in ("header", "#check-before"))
        assert header["y"] + header["height"] <= picture["y"] and picture["height"] > 150
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        page.click("#teach-tab")
        assert page.evaluate(view) == pytest.approx([50, 60, 3], abs=0.2)


def test_random_places_are_answered_as_point_labels(page, project):
    places = [[20.5 + 30 * number, 100.5] for number in range(3)]
    write_json(project.plain / "summary.json", Result(project.plain).summary | {"share_of_change": {"places": places}})
    with reviewing(project.plain) as app:
        open_app(page, app).get_by_role("button", name="Show the first place").click()
        expect(page.locator("#overlay")).not_to_be_checked()
        for name in ("can’t tell", "unchanged", "change"):  # noqa: RUF001
            page.locator("#place-choices").get_by_role("button", name=name, exact=True).click()
        expect(page.locator("#places-left")).to_contain_text("That is all")
        all_saved(page)
        assert shapely.get_coordinates(shapes(app)).tolist() == places[1:]
