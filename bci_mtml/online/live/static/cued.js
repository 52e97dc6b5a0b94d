// The cued run: its form, the cues and the feedback bar.

import { $, $$, LEFT, RIGHT, count, directions, html, lslTime, onChange, send, title, write } from "./common.js";

const form = $("plan");
let run = null, stamped = null, bars = [];

function settings() {
  const numbers = $$("#timing input").map((input) => [input.name, input.valueAsNumber]);
  const classes = $$("#classes input:checked").map((input) => input.value);
  return { ...Object.fromEntries(numbers), classes, follow: !$("cue-source").hidden && Boolean(form.follow.value) };
}

function showLength() {
  const plan = settings(), trials = plan.trials * plan.classes.length;
  const minutes = Math.ceil((trials * (plan.fixation + plan.cue + plan.imagery + plan.pause)) / 60);
  $("timing").disabled = plan.follow;
  write($("length"), !plan.follow && minutes > 0 ? `${count(trials, "trial")}, about ${count(minutes, "minute")}` : "");
}

const fillNumbers = onChange((numbers) => {
  for (const [name, [value, min, max]] of Object.entries(numbers)) Object.assign(form[name], { value, min, max });
});

const fillClasses = onChange((offered, chosen) => {
  $("classes").replaceChildren(...offered.map((name) => {
    const box = Object.assign(html("input", { type: "checkbox", value: name }), { checked: chosen.includes(name) });
    return html("label", {}, box, " ", title(name));
  }));
});

/** Left against right share one bar that swings both ways. Otherwise each class has its own. */
const buildBars = onChange((classes) => {
  const ways = directions(classes), side = (way) => classes.find((name) => ways.get(name) === way);
  const twoSided = classes.length === 2 && side(LEFT) !== undefined && side(RIGHT) !== undefined;
  const rows = twoSided ? [[side(LEFT), side(RIGHT)]] : classes.map((name) => [name]);
  bars = rows.map((names) => ({ names, node: html("div", { class: "bar" }) }));
  $("feedback").className = twoSided ? "two-sided" : "";
  $("feedback").style.setProperty("--chance", `${100 / classes.length}%`);
  $("feedback").replaceChildren(...bars.flatMap(({ names, node }) => [
    html("span", {}, title(names[0])), html("div", { class: "track" }, node), html("span", {}, title(names[1] ?? "")),
  ]));
});

export function render(state) {
  run = state.run;
  form.hidden = Boolean(run);
  if (run) return renderRun(state);
  stamped = null;
  fillNumbers(state.form.numbers);
  fillClasses(state.form.offered, state.form.chosen);
  $("start").disabled = !state.form.ready;
  showLength();
}

function renderRun(state) {
  const way = directions(state.classes).get(run.label);
  const idle = run.done ? "Rest" : run.total ? "Get ready" : "Waiting for a cue";
  buildBars(run.classes);
  $("run").dataset.phase = run.halted ? "halted" : run.phase;
  $("arrow").style.display = way ? "" : "none";
  if (way) $("arrow").setAttribute("transform", `rotate(${(Math.atan2(way[1], way[0]) * 180) / Math.PI})`);
  write($("instruction"), run.halted ? "Paused" : run.label ? title(run.label) : run.phase === "pause" ? idle : "");
  write($("progress"), run.total ? `Trial ${Math.min(run.done + 1, run.total)} of ${run.total}` : count(run.done, "cue"));
  write($("outcome"), run.scored ? `${run.right} of ${run.scored} right` : "");
  write($("hold").firstChild, run.halted ? "Resume" : "Pause");
  const showing = run.total && run.phase === "cue" ? run.showing : null;
  if (showing !== null && showing !== stamped) {
    requestAnimationFrame(() => send("drawn", { showing, time: lslTime(performance.now()) }));
  }
  stamped = showing;
}

export function onDecision(decision) {
  if (!run) return;
  const probabilities = new Map(decision.probabilities);
  const total = run.classes.reduce((sum, name) => sum + probabilities.get(name), 0);
  for (const { names, node } of bars) {
    const share = total ? probabilities.get(names.at(-1)) / total : 1 / run.classes.length;
    const [from, to] = names.length === 2 ? [Math.min(share, 0.5), Math.max(share, 0.5)] : [0, share];
    node.style.left = `${100 * from}%`;
    node.style.width = `${100 * (to - from)}%`;
    node.classList.toggle("cued", run.label === (share < 0.5 ? names[0] : names.at(-1)));
  }
  $("feedback").dataset.time = decision.time;
}

form.oninput = showLength;
form.onsubmit = () => send("start", settings());
$("hold").onclick = () => send(run.halted ? "resume" : "pause");
