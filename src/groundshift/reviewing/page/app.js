// The frame: tabs, progress, and telling each tab when the map has changed.
import { $, Refusal, ask, showError } from "./common.js";
import { startCheck } from "./check.js";
import { startTeach } from "./teach.js";

addEventListener("unhandledrejection", (event) => {
  if (!(event.reason instanceof Refusal)) return;
  event.preventDefault();
  showError(event.reason.message);
});
$("error").onclick = () => showError(null);

let state = await ask("state"), timer;
const tabs = { teach: await startTeach(state, follow), check: startCheck(state, follow) };
$("title").textContent = state.title;
for (const tag of document.querySelectorAll("[data-date]")) {
  const date = state.dates[tag.dataset.date];
  tag.textContent = ["Before", "After"][tag.dataset.date] + (/\d/.test(date) ? `: ${date}` : "");
}

async function follow() {
  clearTimeout(timer);
  const earlier = state;
  state = await ask("state");
  const [step, share] = state.activity ?? [];
  $("activity").textContent = state.pending.length ? [state.pending[0], step].filter(Boolean).join(": ") : "All saved";
  $("progress").hidden = !state.pending.length;
  if (step) $("progress").value = share;
  else $("progress").removeAttribute("value");
  if (state.error && (state.error !== earlier.error || !earlier.pending.length)) showError(state.error);
  const moving = state.pending.some((job) => !job.includes("report"));
  for (const tab of Object.values(tabs)) await tab.refresh(state, moving);
  clearTimeout(timer);
  if (state.pending.length) timer = setTimeout(follow, 500);
}

for (const name in tabs) {
  $(`${name}-tab`).onclick = () => {
    for (const other in tabs) {
      $(other).hidden = other !== name;
      $(`${other}-tab`).ariaPressed = other === name;
    }
    tabs[name].show();
  };
}
addEventListener("keydown", (event) => {
  if (event.target.matches("#name, select") || event.altKey || event.repeat) return;
  tabs[$("teach").hidden ? "check" : "teach"].key(event);
});
await follow();
document.body.dataset.ready = "yes";
