// Shows one screen at a time, from the state that the command sends. The page itself keeps nothing that matters.

import * as check from "./check.js";
import * as cued from "./cued.js";
import { $, $$, html, onChange, write } from "./dom.js";
import * as free from "./free.js";
import { connect, send } from "./link.js";
import * as summary from "./summary.js";

const SCREENS = { check, cued, free, summary };
let state = null;

function showProblem(text) {
  $("problem").hidden = !text;
  write($("problem"), text ?? "");
}

const listStreams = onChange((streams) => {
  const hint = "No LSL stream of EEG is in sight. Start the amplifier's program, or bci-mtml replay. Still looking.";
  write($("streams-hint"), streams.length ? "These LSL streams are in sight." : hint);
  $("stream-list").replaceChildren(...streams.map((stream) => {
    const button = html("button", {}, html("strong", {}, stream.name), stream.about);
    button.onclick = () => send("choose", { source: stream.id });
    return html("li", {}, button);
  }));
});

const enter = onChange((screen) => {
  if (document.fullscreenElement) document.exitFullscreen();
  for (const section of $$("main > section")) section.hidden = section.id !== screen;
  for (const button of $$("nav button")) button.setAttribute("aria-current", button.dataset.screen === screen);
  if (!document.activeElement.matches("nav button")) document.activeElement.blur();
});

function render(newest) {
  state = newest;
  const screen = state.streams ? "streams" : state.screen;
  enter(screen);
  for (const button of $$("nav button")) button.disabled = Boolean(state.streams);
  for (const badge of $$(".simulated")) badge.hidden = !state.simulated;
  for (const hint of $$(".demo")) hint.hidden = !state.demo;
  write($("signal"), state.signal.words);
  $("signal").classList.toggle("good", state.signal.good);
  write($("where"), state.where);
  write($("notice"), ($("notice").title = state.notice));
  showProblem(state.problem);
  if (state.streams) listStreams(state.streams);
  else SCREENS[screen].render(state);
}

function closed(replaced) {
  state = null;
  enter(null);
  write($("signal"), "Not connected");
  $("signal").classList.remove("good");
  showProblem(replaced
    ? "The page is open in another tab. Reload this one to use it here."
    : "The command has stopped, or cannot be reached. What it recorded is in its folder.");
}

function toggleFullScreen() {
  if (document.fullscreenElement) document.exitFullscreen();
  else $$(".stage").find((stage) => stage.offsetParent)?.requestFullscreen();
}

function onKey(event) {
  const isTyping = event.target.matches("input[type=number], select");
  if (!state || state.streams || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const screen = Object.keys(SCREENS)[event.key - 1];
  if (SCREENS[state.screen].onKey?.(event)) event.preventDefault();
  else if (event.type !== "keydown" || event.repeat) return;
  else if (screen) send("screen", { screen });
  else if (event.key.toLowerCase() === "f") toggleFullScreen();
}

for (const button of $$("nav button")) button.onclick = () => send("screen", { screen: button.dataset.screen });
for (const button of $$(".full-screen")) button.onclick = toggleFullScreen;
addEventListener("keydown", onKey);
addEventListener("keyup", onKey);
document.addEventListener("visibilitychange", () => document.hidden && send("hidden"));
connect({
  state: render,
  traces: check.onTraces,
  decision: (decision) => SCREENS[state?.screen]?.onDecision?.(decision),
  closed,
});
