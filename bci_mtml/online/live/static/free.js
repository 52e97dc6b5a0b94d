// Free control: a ball that moves only while the decoder gives a command, and rounds of rings to steer it into.
// It all goes by the decisions' time, so a bad signal or a hidden tab costs the person no seconds.

import { $, DOWN, LEFT, RIGHT, UP, count, directions, fill, html, onChange, send, svg, title, write } from "./common.js";

const REACH = [310, 170], MARGIN = 48, SPEED = 70; // in the arena's units, and those a second
const DISTANCE = 170, CATCH = 30; // so each ring takes 2 s of its command, and times can be compared
const RINGS = 8, LIMIT = 15, BREAK = 3, LONGEST_STEP = 0.5; // a round's rings, and seconds
const KEYS = { ArrowLeft: LEFT, ArrowRight: RIGHT, ArrowUp: UP, ArrowDown: DOWN };
const ARROWS = new Map([[LEFT, "←"], [RIGHT, "→"], [UP, "↑"], [DOWN, "↓"]]);
let state, ways = new Map(), bars = new Map(), reach = REACH, ball = [0, 0], round = null;
let decidedAt = -Infinity, heldKey = null;

const place = (id, [cx, cy]) => fill($(id), { cx, cy });

const buildArena = onChange((classes) => {
  ways = directions(classes);
  reach = REACH.map((far, axis) => ([...ways.values()].some((way) => way[axis]) ? far : 0));
  const [x, y] = reach.map((far) => far + MARGIN);
  fill($("floor"), { x: -x, y: -y, width: 2 * x, height: 2 * y });
  $("compass").replaceChildren(...[...ways].map(([name, [right, down]]) =>
    svg("text", { x: right * (x + 14), y: down * (y + 18), "text-anchor": ["end", "middle", "start"][right + 1] }, title(name))));
  bars = new Map(classes.map((name) => [name, html("div", { class: "bar", "data-class": name })]));
  $("evidence").replaceChildren(...[...bars].map(([name, bar]) =>
    html("div", {}, html("div", { class: "track" }, bar), `${ARROWS.get(ways.get(name)) ?? ""} ${title(name)}`)));
  endRound("");
});

export function render(newest) {
  state = newest;
  buildArena(state.classes);
  $("rest-note").classList.toggle("good", state.rest.good);
  $("sit").disabled = $("play").disabled = !state.classes.length;
}

export function leave() {
  hold(null);
  if (round) endRound("");
}

function startRound() {
  const names = [...ways.keys()], length = Math.ceil(RINGS / names.length) * names.length;
  const keyed = Array.from({ length }, (_, index) => [Math.random(), names[index % names.length]]);
  round = { queue: keyed.sort(([one], [other]) => one - other).map(([, name]) => name), length, hits: 0, done: 0, label: null, seconds: 0 };
  ball = [0, 0];
  drawRound("Get ready");
}

function endRound(words) {
  round = null;
  ball = [0, 0];
  drawRound(words);
}

const ringOf = (label) => ways.get(label).map((step) => step * DISTANCE);

function drawRound(words) {
  place("ball", ball);
  $("target").style.display = round?.label ? "" : "none";
  if (round?.label) place("target", ringOf(round.label));
  write($("task"), words);
  write($("reached"), round ? `Ring ${round.done + 1} of ${round.length}, ${round.hits} reached` : "");
  write($("play").firstChild, round ? "Stop the rings" : "Play with rings");
}

/** Between two rings, the ball waits in the middle. */
function play(elapsed) {
  round.seconds += elapsed;
  if (!round.label) {
    ball = [0, 0];
    if (round.seconds >= BREAK) {
      round.label = round.advice = round.queue.pop();
      round.seconds = 0;
    }
    return round.label && play(0);
  }
  const { label, seconds } = round, [x, y] = ringOf(label), hit = Math.hypot(ball[0] - x, ball[1] - y) <= CATCH;
  const toGo = (name) => ways.get(name)[0] * (x - ball[0]) + ways.get(name)[1] * (y - ball[1]);
  // A ball that has strayed needs another movement, once this one has done its part.
  if (toGo(round.advice) < CATCH / 2) round.advice = [...ways.keys()].reduce((one, other) => (toGo(other) > toGo(one) ? other : one));
  if (!hit && seconds < LIMIT) return drawRound(`Imagine: ${title(round.advice).toLowerCase()}. ${Math.ceil(LIMIT - seconds)} s left.`);
  send("target", { label, hit, seconds });
  Object.assign(round, { label: null, seconds: 0, hits: round.hits + hit, done: round.done + 1 });
  if (round.queue.length) drawRound(hit ? `Reached in ${seconds.toFixed(1)} s. Now relax.` : "Time is up. Now relax.");
  else endRound(`You reached ${round.hits} of ${count(round.length, "ring")}.`);
}

export function onDecision({ time, label, status, evidence, probabilities }) {
  const still = { rest: "At rest", unsure: "No command" }[status], heading = ways.get(label);
  const isSound = (label !== null || still) && !document.hidden;
  const elapsed = isSound ? Math.max(0, Math.min(LONGEST_STEP, time - decidedAt)) : 0;
  decidedAt = time;
  write($("command"), label === null ? still ?? state.signal.words : `${ARROWS.get(heading) ?? ""} ${title(label)}`);
  $("command").classList.toggle("still", label === null);
  write($("evidence-note"), evidence.length ? "A command starts when its bar is full." : "The bars show how likely each movement is.");
  for (const [name, share] of evidence.length ? evidence : probabilities) {
    bars.get(name)?.style.setProperty("width", `${100 * share}%`);
    bars.get(name)?.classList.toggle("cued", name === label);
  }
  if (heading) ball = ball.map((at, axis) => Math.max(-reach[axis], Math.min(reach[axis], at + heading[axis] * SPEED * elapsed)));
  if (round) play(elapsed);
  place("ball", ball);
}

function hold(key) {
  if (key !== heldKey) send("imagine", { label: [...ways].find(([, way]) => way === KEYS[key])?.[0] ?? null });
  heldKey = key;
}

/** The demo's person imagines whichever arrow is held. */
export function steer(event) {
  if (!(event.key in KEYS)) return;
  event.preventDefault();
  if (event.type === "keydown") hold(event.key);
  else if (event.key === heldKey) hold(null);
}

$("play").onclick = () => (round ? endRound("") : startRound());
addEventListener("blur", () => hold(null));
