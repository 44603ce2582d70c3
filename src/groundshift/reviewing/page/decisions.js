// Accepting, rejecting and reclassifying single regions and buildings.
import { $, L, ask, element, inTurn, swatch } from "./common.js";

export function startDecisions(map, labels, follow) {
  const picked = L.featureGroup().addTo(map), decided = L.featureGroup().addTo(map);

  async function send(path, method, body) {
    map.closePopup();
    await inTurn(async () => {
      await ask(path, method, body);
      show((await ask("marks")).decisions);
    });
    await follow();
  }

  map.on("popupclose", () => picked.clearLayers());
  map.on("click", async ({ latlng }) => {
    if (labels.takesClick()) return;
    const place = { x: latlng.lng, y: latlng.lat }, found = await ask(`found?${new URLSearchParams(place)}`);
    if (!found.length) return;
    const parts = found.map(({ kind, name }) => {
      const decide = (verdict) => send("decisions", "POST", { ...place, kind, name: verdict });
      const others = labels.names().filter((other) => other !== name).map((other) => element("option", { value: other }, other));
      return element("div", { className: kind },
        element("b", {}, `This ${kind}: ${name}`),
        element("div", { className: "row" },
          element("button", { onclick: () => decide(name) }, "Accept"),
          element("button", { onclick: () => decide("unchanged"), hidden: name === "unchanged" }, "Reject"),
          element("select", { ariaLabel: "Reclassify", onchange: (event) => decide(event.target.value) },
            element("option", { disabled: true, selected: true }, "Reclassify"), ...others)));
    });
    map.openPopup(element("div", {}, ...parts), latlng, { minWidth: 280, maxWidth: 420 });
    for (const { geometry } of found) L.geoJSON(geometry, { interactive: false, style: { color: "#fff", fill: false } }).addTo(picked);
  });

  function show(decisions) {
    decided.clearLayers();
    $("decisions").replaceChildren(...decisions.map(({ kind, was, class: name, geometry, key }) => {
      const style = { color: labels.colour(name), weight: 2, dashArray: "5 4", fill: false };
      const outline = L.geoJSON(geometry, { interactive: false, style }).addTo(decided);
      return element("div", { className: "row" },
        element("span", {}, swatch(style.color), was === name ? `${name} ${kind}: accepted` : `${kind}: ${was} → ${name}`),
        element("button", { className: "small", onclick: () => map.fitBounds(outline.getBounds().pad(1)) }, "Show"),
        element("button", { className: "small", onclick: () => send(`decisions/${key}`, "DELETE") }, "Withdraw"));
    }).reverse());
  }

  return { show };
}
