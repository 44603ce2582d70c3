// The Teach tab: the dates under the map, and the button that updates it.
import { $, L, ask, element, inTurn, makeMap, showError, swatch, tiles } from "./common.js";
import { startDecisions } from "./decisions.js";
import { startLabels } from "./labels.js";

export async function startTeach(first, follow) {
  const map = (window.teachMap = makeMap("map", first));
  const [, before, overlay] = ["after", "before", "change"].map((name, order) => tiles(name, first, order).addTo(map));
  const labels = await startLabels(map), decisions = startDecisions(map, labels, follow);
  const outlines = L.featureGroup().addTo(map), marker = L.featureGroup().addTo(map);
  let state = first, version, suggestions = [], turn = -1;

  function swipe() {
    const share = $("swipe").value / 100, size = map.getSize(), corner = map.containerPointToLayerPoint([0, 0]);
    before.getContainer().style.clip = `rect(${corner.y}px, ${corner.x + size.x * share}px, ${corner.y + size.y}px, ${corner.x}px)`;
    $("divider").style.left = `${100 * share}%`;
    $("teach").querySelectorAll(".tag").forEach((tag, date) => (tag.hidden = share === date));
  }

  async function outlineBuildings() {
    const view = map.getBounds(), shown = state.classes[0].buildings !== null && map.getZoom() >= -1.5;
    const box = { left: view.getWest(), top: view.getSouth(), right: view.getEast(), bottom: view.getNorth() };
    const buildings = shown ? await ask(`buildings?${new URLSearchParams(box)}`) : [];
    outlines.clearLayers();
    for (const { name, geometry } of buildings) {
      L.geoJSON(geometry, { interactive: false, style: { color: labels.colour(name), weight: 1, fill: false } }).addTo(outlines);
    }
  }

  map.on("move resize", swipe).on("moveend", outlineBuildings);
  $("swipe").oninput = swipe;
  $("flip").onclick = () => { $("swipe").value = $("swipe").value < 50 ? 100 : 0; swipe(); };
  $("overlay").onchange = () => overlay.setOpacity(+$("overlay").checked);
  $("update").onclick = () => inTurn(async () => { showError(null); await labels.update(); }).then(follow);
  $("suggest").onclick = () => {
    turn = (turn + 1) % suggestions.length;
    const box = L.geoJSON(suggestions[turn], { interactive: false, style: { color: "#fff", weight: 2, dashArray: "2 5", fill: false } });
    marker.clearLayers().addLayer(box);
    map.fitBounds(box.getBounds().pad(3), { animate: false });
    $("suggestion").textContent = `${turn + 1} of ${suggestions.length}`;
  };
  swipe();

  async function refresh(latest, moving) {
    state = latest;
    $("update").disabled = moving;
    if (moving) return;
    $("warnings").replaceChildren(...state.warnings.map((line) => element("p", { className: "status" }, line)));
    if (state.version === version) return;
    overlay.options.version = version = state.version;
    overlay.remove().addTo(map); // Leaflet's own redraw fails between whole zoom levels
    labels.mapped(state);
    const marks = await ask("marks");
    [suggestions, turn] = [marks.suggestions, -1];
    marker.clearLayers();
    $("suggest").disabled = !suggestions.length;
    $("suggestion").textContent = suggestions.length ? `${suggestions.length} places` : "The map is sure everywhere.";
    decisions.show(marks.decisions);
    $("totals").replaceChildren(...state.classes.map(totalRow));
    await outlineBuildings();
  }

  function key(event) {
    const own = { f: "flip", m: "overlay", n: "suggest", d: "draw", delete: "delete", backspace: "delete" };
    const id = (event.ctrlKey || event.metaKey ? { z: "undo" } : own)[event.key.toLowerCase()];
    if (id) $(id).click();
    if (event.key === "Enter" && labels.finish()) event.preventDefault();
  }

  return { refresh, key, show: () => map.invalidateSize() };
}

function totalRow({ name, colour, extent, buildings, held_out: test }) {
  const tested = !test ? "" : test.held_out ? `${test.right} of ${test.held_out} held-out labels right` : "accuracy unknown";
  return element("tr", {},
    element("th", {}, swatch(colour), name, element("small", {}, tested)),
    element("td", {}, extent, element("small", {}, buildings === null ? "" : `${buildings} buildings`)));
}
