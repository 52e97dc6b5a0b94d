// What all screens use: making nodes, the names and directions of classes, and the connection to the command.

export const $ = (id) => document.getElementById(id);
export const $$ = (selector) => [...document.querySelectorAll(selector)];

/** Names come from streams and models, so they reach the page as text nodes, never as markup. */
export function fill(node, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Leaves equal text alone, or a screen reader would say it again. */
export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** A function that calls `draw` only with arguments that differ from the last, so that focus and input survive. */
export function onChange(draw) {
  let last;
  return (...values) => {
    const key = JSON.stringify(values);
    if (key !== last) draw(...values);
    last = key;
  };
}

export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;

export const LEFT = [-1, 0], RIGHT = [1, 0], UP = [0, -1], DOWN = [0, 1];
const USUAL = [[/left/i, LEFT], [/right/i, RIGHT], [/f[eo]{2}t|down/i, DOWN], [/tongue|hands|^up/i, UP]];

export function title(name) {
  const words = name === "hands" ? "both hands" : name.replaceAll("_", " ");
  return words.charAt(0).toUpperCase() + words.slice(1);
}

/** A map from class to direction. Classes of other names take what is left; a fifth gets none. */
export function directions(classes) {
  const found = new Map();
  const isFree = (direction) => ![...found.values()].includes(direction);
  for (const [pattern, direction] of USUAL) {
    const name = classes.find((one) => pattern.test(one) && !found.has(one));
    if (name !== undefined) found.set(name, direction);
  }
  for (const name of classes.filter((one) => !found.has(one))) {
    const direction = [LEFT, RIGHT, UP, DOWN].find(isFree);
    if (direction) found.set(name, direction);
  }
  return found;
}

const RETRY_MS = 1000, CLOCK_MS = 500, CLOCK_READINGS = 20;
let socket, readings = [];

export function send(type, content = {}) {
  if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ type, ...content }));
}

/** From `performance.now()` to seconds on LSL's clock, by the quickest of the recent round trips. */
export function lslTime(milliseconds) {
  const best = readings.reduce((one, other) => (other.trip < one.trip ? other : one), { trip: Infinity });
  return milliseconds / 1000 + best.offset;
}

const askClock = () => send("clock", { sent: performance.now() });

/** `handlers` has a function for each type of message, and `closed`. */
export function connect(handlers) {
  let replaced = false;
  const timer = setInterval(askClock, CLOCK_MS);
  socket = new WebSocket(`ws://${location.host}/socket`);
  readings = [];
  socket.onopen = askClock;
  socket.onmessage = (event) => {
    const message = JSON.parse(event.data), now = performance.now();
    if (message.type === "clock") {
      readings.push({ trip: now - message.sent, offset: message.time - (now + message.sent) / 2000 });
      readings = readings.slice(-CLOCK_READINGS);
    } else if (message.type === "replaced") replaced = true;
    else handlers[message.type](message);
  };
  socket.onclose = () => {
    clearInterval(timer);
    handlers.closed(replaced);
    if (!replaced) setTimeout(connect, RETRY_MS, handlers);
  };
}
