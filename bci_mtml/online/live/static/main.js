// Shows one screen at a time, from the state that the command sends. The page itself keeps nothing that matters.
//
// In the markup, `data-text` and `data-if` name the part of the state that a node shows, or is shown for.
// A button sends the message `data-send`, and is also pressed by the key in `aria-keyshortcuts`.

import { $, $$, connect, onChange, send, write } from "./common.js";
import * as cued from "./cued.js";
import * as free from "./free.js";
import { amplifiers, check, clearTraces, onTraces, positions } from "./setup.js";
import * as summary from "./summary.js";

const RENDER = { amplifiers, positions, check, cued: cued.render, free: free.render, summary: summary.render };
const ON_DECISION = {
  cued: cued.onDecision,
  free: free.onDecision,
  still: ({ stillness }) => ($("stillness").value = stillness ?? 0),
};
let state = { screen: null };
const part = (path) => path.split(".").reduce((whole, key) => whole?.[key], state);

const enter = onChange((screen) => {
  if (document.fullscreenElement) document.exitFullscreen();
  clearTraces();
  free.leave();
  for (const section of $$("main > section")) section.hidden = section.id !== screen;
  for (const button of $$("nav button")) {
    button.setAttribute("aria-current", button.dataset.screen === screen);
    button.disabled = [null, "amplifiers", "positions"].includes(screen);
  }
  if (!document.activeElement.matches("nav button")) document.activeElement.blur();
});

function render(newest) {
  state = newest;
  enter(state.screen);
  for (const node of $$("[data-text]")) write(node, String(part(node.dataset.text) ?? ""));
  for (const node of $$("[data-if]")) node.hidden = !part(node.dataset.if);
  $("leave").hidden = state.demo || [null, "amplifiers"].includes(state.screen);
  $("signal").classList.toggle("good", !state.signal.warning);
  $("notice").title = state.notice ?? "";
  RENDER[state.screen]?.(state);
}

function closed(replaced) {
  const problem = replaced
    ? "The page is open in another tab. Reload this one to use it here."
    : "The command has stopped, or cannot be reached. What it recorded is in its folder.";
  render({ ...state, screen: null, signal: { words: "Not connected", warning: true }, advice: "", problem });
}

function toggleFullScreen({ currentTarget }) {
  if (document.fullscreenElement) document.exitFullscreen();
  else currentTarget.closest(".stage").requestFullscreen();
}

function onKey(event) {
  const isTyping = event.target.matches("input[type=number]") || $$("nav button")[0].disabled;
  const key = event.key === " " ? "Space" : event.key.toUpperCase();
  const isOnButton = key === "Space" && event.target.matches(".stage button");
  if (isTyping || isOnButton || event.ctrlKey || event.metaKey || event.altKey) return;
  if (state.demo && state.screen === "free") free.steer(event);
  const button = $$("button").find((one) => one.getAttribute("aria-keyshortcuts") === key && one.checkVisibility());
  if (button) event.preventDefault(); // or a menu would take a digit too
  if (button && event.type === "keydown" && !event.repeat) button.click();
}

for (const button of $$("nav button")) button.onclick = () => send("screen", { screen: button.dataset.screen });
for (const button of $$("[data-send]")) button.onclick = () => send(button.dataset.send);
for (const button of $$(".full-screen")) button.onclick = toggleFullScreen;
// Space keeps its meaning, also after a click on another of a stage's buttons.
for (const button of $$(".stage button")) button.onmousedown = (event) => event.preventDefault();
addEventListener("submit", (event) => event.preventDefault());
addEventListener("keydown", onKey);
addEventListener("keyup", onKey);
document.addEventListener("visibilitychange", () => document.hidden && send("hidden"));
connect({ state: render, traces: onTraces, decision: (decision) => ON_DECISION[state.screen]?.(decision), closed });
