// What both tabs use. Names from the user's files only ever become text nodes.
import { leaflet } from "./leaflet/index.js";

export const L = (window.L = leaflet); // the drawing plug-in looks for it there
export const $ = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const swatch = (colour) => element("i", { className: "swatch", style: `background:${colour}` });

export function showError(message) {
  Object.assign($("error"), { hidden: !message, textContent: message ?? "" });
}

export class Refusal extends Error {}

export async function ask(path, method = "GET", body = undefined) {
  const options = { method, body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await fetch(path, options).catch(() => {
    throw new Refusal("The app has stopped, so this was not saved. Run groundshift review again.");
  });
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({}));
  throw new Refusal(typeof detail === "string" ? detail : `That failed (${response.status}). See the terminal.`);
}

// Edits reach the server in the order that they were made.
let queue = Promise.resolve();
export function inTurn(job) {
  const done = queue.then(job);
  queue = done.catch(() => {});
  return done;
}

// Longitude is the column and latitude the row, so GeoJSON in pixels needs no conversion.
const PIXELS = L.extend({}, L.CRS.Simple, { transformation: new L.Transformation(1, 0, 1, 0) });
const boundsOf = (state) => L.latLngBounds([0, 0], [state.size[1], state.size[0]]);

export function makeMap(id, state) {
  const options = { crs: PIXELS, minZoom: -12, maxZoom: 5, zoomSnap: 0.25, keyboard: false, doubleClickZoom: false };
  const map = L.map(id, { ...options, attributionControl: false, zoomControl: false, zoomAnimation: false });
  L.control.zoom({ position: "bottomright" }).addTo(map);
  if (state.pixel_m) {
    map.distance = (from, to) => PIXELS.distance(from, to) * state.pixel_m;
    L.control.scale({ imperial: false }).addTo(map);
  }
  map.fitBounds(boundsOf(state));
  return map.setMinZoom(map.getZoom() - 1);
}

export function tiles(name, state, zIndex) {
  const options = { bounds: boundsOf(state), minZoom: -12, maxZoom: 5, maxNativeZoom: 0, zIndex };
  return L.tileLayer(`tiles/${name}/{level}/{y}/{x}?{version}`, { ...options, version: state.version, level: ({ z }) => -z });
}
