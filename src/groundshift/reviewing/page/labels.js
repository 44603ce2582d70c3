// The labels on the map: showing them, finding the one under a click, and dragging the corners of the selected one.
import { L, outline } from "./maps.js";

// Judgements of what is easy to use.
const MAX_HANDLES = 400; // a label with more corners gets none
const MIN_HANDLE_GAP = 14, POINT_REACH = 8; // px on the screen
const ringsOf = ({ type, coordinates }) => (type === "Polygon" ? coordinates : type === "MultiPolygon" ? coordinates.flat() : []);
export const rounded = ({ lng, lat }) => [lng, lat].map((at) => +at.toFixed(3));

// Point in polygon, by ray casting. A point label is hit within `reach`, and a brush stroke within its radius.
export function containsPoint(geometry, [x, y], reach) {
  const points = { Point: [geometry.coordinates], MultiPoint: geometry.coordinates, LineString: geometry.coordinates }[geometry.type] ?? [];
  let inside = points.some(([left, top]) => Math.hypot(left - x, top - y) < (geometry.radius ?? reach));
  for (const ring of ringsOf(geometry)) {
    ring.slice(1).forEach(([right, bottom], index) => {
      const [left, top] = ring[index];
      if (top > y !== bottom > y && x < left + ((right - left) * (y - top)) / (bottom - top)) inside = !inside;
    });
  }
  return inside;
}

export function startLabels(maps, work, classes) {
  const drawn = new Map(), groups = maps.map((map) => L.layerGroup().addTo(map)), handles = maps.map((map) => L.layerGroup().addTo(map));
  let selected = null, isShown = true, withHandles, held = null;

  function shape({ geometry }, colour, isSelected) {
    if (geometry.radius) return outline(geometry, { color: colour, opacity: 0.6, weight: 2 * geometry.radius * 2 ** maps[1].getZoom() });
    return outline(geometry, { color: "#fff", weight: isSelected ? 3 : 1.5, fill: true, fillColor: colour, fillOpacity: 0.4 });
  }

  function render() {
    const labels = isShown ? work.records("label") : new Map();
    if (!labels.has(selected)) selected = null;
    const looks = new Map([...labels].map(([key, { class: id, geometry }]) =>
      [key, JSON.stringify([classes.colour(id), key === selected, geometry, geometry.radius && maps[1].getZoom()])]));
    for (const [key, { look, layers }] of drawn) {
      if (looks.get(key) === look) continue;
      layers.forEach((layer, index) => groups[index].removeLayer(layer));
      drawn.delete(key);
    }
    for (const [key, label] of labels) {
      if (drawn.has(key)) continue;
      drawn.set(key, { look: looks.get(key), layers: groups.map((group) => shape(label, classes.colour(label.class), key === selected).addTo(group)) });
    }
    if (held && held === selected) return; // new handles, as after a save's reply, would end the drag
    if (withHandles === (withHandles = selected && selected + looks.get(selected))) return;
    for (const group of handles) {
      group.clearLayers();
      if (selected) addHandles(group, selected, labels.get(selected).geometry);
    }
  }

  function addHandles(group, key, geometry) {
    const handle = (at, className, move) => {
      const icon = L.divIcon({ iconSize: [10, 10], className: `handle ${className}` });
      L.marker(at.toReversed(), { icon, draggable: true, keyboard: false }).addTo(group).on("dragend", ({ target }) => {
        const moved = structuredClone(geometry);
        move(moved, rounded(target.getLatLng()));
        work.change("move a corner", ["label", key, { ...work.records("label").get(key), geometry: moved }]);
      }).getElement().addEventListener("pointerdown", () => (held = key));
    };
    if (geometry.type === "Point") handle(geometry.coordinates, "", (moved, to) => (moved.coordinates = to));
    if (ringsOf(geometry).flat().length > MAX_HANDLES) return;
    ringsOf(geometry).forEach((ring, number) => ring.slice(1).forEach((next, index) => {
      const middle = ring[index].map((at, axis) => (at + next[axis]) / 2);
      if (Math.hypot(...middle.map((at, axis) => at - next[axis])) * 2 ** maps[1].getZoom() > MIN_HANDLE_GAP) {
        handle(middle, "between", (moved, to) => ringsOf(moved)[number].splice(index + 1, 0, to));
      }
      handle(ring[index], "", (moved, to) => {
        const movedRing = ringsOf(moved)[number];
        movedRing[index] = to;
        movedRing[movedRing.length - 1] = movedRing[0];
      });
    }));
  }

  // The timeout lets Leaflet end the drag first.
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => held && setTimeout(() => { held = null; render(); }));
  maps[1].on("zoomend", () => { withHandles = undefined; render(); });
  work.on(["label", "class"], render);
  render();
  return {
    selected: () => selected,
    select(key) { selected = key; render(); },
    show(wanted) { isShown = wanted; render(); },
    at: (place) => (isShown && [...work.records("label")].findLast(([, label]) => containsPoint(label.geometry, place, POINT_REACH / 2 ** maps[1].getZoom()))?.[0]) || null,
  };
}
