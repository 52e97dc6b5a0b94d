// Free control: a ball that moves only while the decoder gives a command.

import { DOWN, LEFT, RIGHT, UP, directions, title } from "./classes.js";
import { $, count, onChange, svg, write } from "./dom.js";
import { send } from "./link.js";

const REACH = [310, 150], MARGIN = 40, CATCH = 30, SPEED = 70; // in the arena's units, and those a second
const STALE_MS = 1000;
const KEYS = { ArrowLeft: LEFT, ArrowRight: RIGHT, ArrowUp: UP, ArrowDown: DOWN };
const ARROWS = new Map([[LEFT, "←"], [RIGHT, "→"], [UP, "↑"], [DOWN, "↓"]]);
let state, ways = new Map(), reach = REACH, ball = [0, 0], target = [0, 0], reached = 0;
let heading = null, decidedAt = 0, movedAt = null, heldKey = null;

function place(id, [x, y]) {
  $(id).setAttribute("cx", x);
  $(id).setAttribute("cy", y);
}

/** The ring goes where the classes can take the ball. If they cannot, the ball starts again from the middle. */
function nextTarget() {
  const room = (way) => way.reduce((sum, step, axis) => sum + Math.abs(step) * reach[axis] - step * ball[axis], 0);
  const open = () => [...ways.values()].filter((way) => room(way) > 3 * CATCH);
  if (!open().length) ball = [0, 0];
  const way = open()[Math.floor(Math.random() * open().length)];
  const distance = 3 * CATCH + Math.random() * (room(way) - 3 * CATCH);
  target = ball.map((at, axis) => at + way[axis] * distance);
  place("target", target);
  place("ball", ball);
  write($("reached"), `${count(reached, "ring")} reached`);
}

const buildArena = onChange((classes) => {
  ways = directions(classes);
  reach = REACH.map((far, axis) => ([...ways.values()].some((way) => way[axis]) ? far : 0));
  const [x, y] = reach.map((far) => far + MARGIN + 8);
  for (const [name, value] of Object.entries({ x: -x, y: -y, width: 2 * x, height: 2 * y })) $("floor").setAttribute(name, value);
  $("compass").replaceChildren(...[...ways].map(([name, [right, down]]) =>
    svg("text", { x: right * (x + 14), y: down * (y + 18), "text-anchor": ["end", "middle", "start"][right + 1] }, title(name))));
  ball = [0, 0];
  if (ways.size) nextTarget();
});

export function render(newest) {
  state = newest;
  buildArena(state.classes);
  write($("rest-note"), state.rest.words);
  $("rest-note").classList.toggle("good", state.rest.good);
}

function move(now) {
  if (!heading || now - decidedAt > STALE_MS || $("free").hidden) {
    movedAt = null;
    return;
  }
  const distance = (SPEED * Math.max(0, Math.min(100, now - movedAt))) / 1000;
  ball = ball.map((at, axis) => Math.max(-reach[axis], Math.min(reach[axis], at + heading[axis] * distance)));
  movedAt = now;
  place("ball", ball);
  if (Math.hypot(ball[0] - target[0], ball[1] - target[1]) < CATCH) {
    reached += 1;
    nextTarget();
  }
  requestAnimationFrame(move);
}

export function onDecision({ label, status }) {
  heading = ways.get(label);
  decidedAt = performance.now();
  const still = { rest: "At rest", unsure: "No command" }[status] ?? state.signal.words;
  write($("command"), label === null ? still : `${ARROWS.get(heading) ?? ""} ${title(label)}`);
  $("command").classList.toggle("still", label === null);
  if (heading && movedAt === null) {
    movedAt = decidedAt;
    requestAnimationFrame(move);
  }
}

function hold(key) {
  if (key !== heldKey) send("imagine", { label: [...ways].find(([, way]) => way === KEYS[key])?.[0] ?? null });
  heldKey = key;
}

export function onKey(event) {
  if (!state.demo || !(event.key in KEYS)) return false;
  if (event.type === "keydown") hold(event.key);
  else if (event.key === heldKey) hold(null);
  return true;
}

addEventListener("blur", () => hold(null));
