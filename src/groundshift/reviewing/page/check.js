// The Check tab: one random place at a time, on both dates, without the map.
import { $, L, ask, element, inTurn, makeMap, tiles } from "./common.js";

export function startCheck(state, follow) {
  let sample = { points: [], choices: [] }, turn = 0, version, maps = [], marks = [];
  const keyFor = (index) => (index === sample.choices.length - 1 ? "C" : index < 10 ? `${index}` : "");

  async function load() {
    sample = await ask("sample");
    turn = Math.max(0, sample.points.findIndex((point) => !point.answer));
    $("findings").innerHTML = sample.findings; // escaped by the report's template
    render();
  }

  function render() {
    const point = sample.points[turn];
    $("start").hidden = !!point;
    $("asking").hidden = !point;
    marks.forEach((mark) => mark.clearLayers());
    if (!point) return;
    const left = sample.points.filter((each) => !each.answer).length;
    $("count").textContent = `Place ${turn + 1} of ${sample.points.length} (${left ? `${left} to go` : "all answered"})`;
    $("question").textContent = point.outline ? "What happened to the outlined building?" : "What happened at the very centre of the ring?";
    $("choices").replaceChildren(...sample.choices.map((name, index) => element("button",
      { className: "choice", ariaPressed: name === point.answer, onclick: () => answer(name) },
      element("kbd", {}, keyFor(index)), name)));
    maps.forEach((map, index) => {
      const centre = [point.row + 0.5, point.column + 0.5];
      for (const style of [{ color: "#000", weight: 4 }, { color: "#ffe600", weight: 2 }]) {
        const options = { ...style, fill: false, interactive: false };
        if (point.outline) L.geoJSON(point.outline, { style: options }).addTo(marks[index]);
        else for (const radius of [1, 16]) L.circleMarker(centre, { ...options, radius }).addTo(marks[index]);
      }
      if (point.outline) map.fitBounds(marks[index].getBounds().pad(1), { maxZoom: 2.5, animate: false });
      else map.setView(centre, state.pixel_m >= 5 ? 3 : 1.5, { animate: false });
    });
  }

  function move(steps) {
    turn = (turn + steps + sample.points.length) % sample.points.length;
    render();
  }

  async function answer(name) {
    const point = sample.points[turn], earlier = point.answer;
    point.answer = name;
    const later = [...sample.points.slice(turn), ...sample.points.slice(0, turn)];
    move(Math.max(0, later.findIndex((each) => !each.answer)));
    await inTurn(async () => {
      try {
        $("findings").innerHTML = await ask("answers", "POST", { point: point.id, answer: name });
      } catch (error) {
        point.answer = earlier;
        render();
        throw error;
      }
    });
    await follow();
  }

  $("sample").onclick = () => inTurn(() => ask("sample", "POST")).then(load).then(follow);
  $("previous").onclick = () => move(-1);
  $("next").onclick = () => move(1);

  return {
    async refresh(latest, moving) {
      $("sample").disabled = moving;
      if (!moving && latest.version !== version) await ((version = latest.version), load());
    },
    show() {
      if (!maps.length) {
        maps = ["before", "after"].map((role) => makeMap(`check-${role}`, state).addLayer(tiles(role, state, 0)));
        marks = maps.map((map) => L.featureGroup().addTo(map));
        let following = false;
        maps.forEach((map, index) => map.on("move", () => {
          if (following) return;
          following = true;
          maps[1 - index].setView(map.getCenter(), map.getZoom(), { animate: false });
          following = false;
        }));
      }
      maps.forEach((map) => map.invalidateSize());
      render();
    },
    key(event) {
      if (!sample.points.length || event.ctrlKey || event.metaKey) return;
      const name = sample.choices.find((_, index) => keyFor(index) === event.key.toUpperCase());
      if (name) answer(name);
      if (event.key in { ArrowLeft: 0, ArrowRight: 0 }) move(event.key === "ArrowLeft" ? -1 : 1);
    },
  };
}
