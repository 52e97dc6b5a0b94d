// The screens before a run: choosing the amplifier, placing its electrodes, and the signal check.

import { $, $$, count, html, onChange, send, svg, write } from "./common.js";

const HEAD = 100;

/** Draws the head from above in `node`, nose at the top, and returns an empty group at each of `places`. */
function drawOutline(node, places, isPressable) {
  const gaps = places.flatMap(([x, y], index) => places.slice(index + 1).map(([u, v]) => Math.hypot(x - u, y - v)));
  const radius = Math.max(3, Math.min(12, 0.48 * HEAD * Math.min(...gaps)));
  const groups = places.map(([x, y]) => svg("g", {
    transform: `translate(${HEAD * x} ${-HEAD * y}) scale(${radius / 10})`,
    ...(isPressable ? { role: "button", tabindex: 0 } : { role: "img" }),
  }));
  node.replaceChildren(
    svg("circle", { class: "outline", r: HEAD }),
    svg("path", { class: "outline", d: "M-13-99 0-116 13-99M-99-16q-11-2-10 16t10 16M99-16q11-2 10 16t-10 16" }),
    svg("text", { class: "side", x: -92, y: -92 }, "your left"),
    svg("text", { class: "side", x: 92, y: -92 }, "your right"),
    ...groups,
  );
  return groups;
}

/** A bad one is square, so that it does not differ in colour alone. */
function drawElectrode(group, { kind, text, words, press }) {
  group.setAttribute("class", kind);
  group.setAttribute("aria-label", words);
  group.replaceChildren(
    svg("title", {}, words),
    kind === "bad"
      ? svg("rect", { class: "electrode", x: -10, y: -10, width: 20, height: 20, rx: 2 })
      : svg("circle", { class: "electrode", r: 10 }),
    svg("text", { "font-size": Math.min(9.5, 26 / text.length) }, text),
  );
  group.onclick = press;
  group.onkeydown = (event) => ["Enter", " "].includes(event.key) && press();
}

const OPTION_WORDS = {
  serial_port: "Its serial port", ip_address: "Its IP address", ip_port: "Its IP port",
  file: "The file to play", master_board: "The board that took the signal",
};
let boards = new Map();

const listStreams = onChange((streams) => $("stream-list").replaceChildren(...streams.map((stream) => {
  const button = html("button", {}, html("strong", {}, stream.name), stream.about);
  button.onclick = () => send("choose", { source: stream.id });
  return html("li", {}, button);
})));

function askForOptions() {
  $("board-needs").replaceChildren(...Object.entries(boards.get($("board").value) ?? {}).map(([name, example]) =>
    html("label", {}, OPTION_WORDS[name] ?? name, html("input", { name, placeholder: `such as ${example}`, required: "" }))));
}

const listBoards = onChange((found) => {
  boards = new Map(found);
  $("board").replaceChildren(html("option", { value: "" }, "Choose…"), ...found.map(([name]) => html("option", {}, name)));
  askForOptions();
});

export function amplifiers(state) {
  listStreams(state.streams);
  listBoards(state.boards);
}

$("board").onchange = askForOptions;
$("board-form").onsubmit = () => {
  const needed = $$("#board-needs input").map((input) => `${input.name}=${input.value}`);
  send("choose", { board: $("board").value, options: [...needed, ...$("board-more").value.split(/\s+/).filter(Boolean)] });
};

let placing, spots = [], current = 0;
const inputs = () => $$("#inputs input");
const isSame = (one, other) => one.replace(/[\s.]/g, "").toLowerCase() === other.replace(/[\s.]/g, "").toLowerCase();
const channelAt = (position) => inputs().findIndex((input) => isSame(input.value, position));

function drawPlaces() {
  Object.keys(placing.head).forEach((position, index) => {
    const number = channelAt(position) + 1, isBest = placing.best.some((name) => isSame(name, position));
    drawElectrode(spots[index], {
      kind: number ? "taken" : isBest ? "best" : "unused",
      text: position,
      words: number ? `${position}: channel ${number}` : position,
      press: () => assign(position),
    });
  });
  inputs().forEach((input, index) => input.classList.toggle("current", index === current));
  write($("place-prompt"), current < 0 ? "Every channel has a place." : `Press the place of channel ${current + 1}.`);
}

/** A place that is taken is freed again, and its channel is the next to be placed. */
function assign(position) {
  const all = inputs(), holder = channelAt(position);
  if (holder >= 0) {
    all[holder].value = "";
    current = holder;
  } else if (current >= 0) {
    all[current].value = position;
    const next = all.findIndex((input, index) => index > current && !input.value);
    current = next >= 0 ? next : all.findIndex((input) => !input.value);
  }
  drawPlaces();
}

function fillIn(positions) {
  inputs().forEach((input, index) => (input.value = positions[index] ?? ""));
  current = inputs().findIndex((input) => !input.value);
  drawPlaces();
}

const build = onChange(({ channels, positions, defaults, best, has_model: hasModel, head }) => {
  spots = drawOutline($("places"), Object.values(head), true);
  $("inputs").replaceChildren(...channels.map((name, index) => {
    const input = html("input", { placeholder: "unused", autocomplete: "off", spellcheck: "false", "aria-label": `Channel ${index + 1}` });
    input.oninput = drawPlaces;
    input.onfocus = () => {
      current = index;
      drawPlaces();
    };
    return html("label", {}, html("span", {}, `${index + 1}`, html("small", {}, defaults.length ? "" : ` ${name}`)), input);
  }));
  $("use-best").hidden = best.length > channels.length;
  write($("best"), hasModel
    ? `The ringed places are those that your model knows: ${best.join(", ")}.`
    : `The ringed places did well in our measurements: ${best.join(", ")}. The manual gives the figures, in docs/live.md.`);
  fillIn(positions);
});

export function positions(state) {
  placing = state.placing;
  build(placing);
}

$("use-defaults").onclick = () => fillIn(placing.defaults);
$("use-best").onclick = () => fillIn(placing.best);
$("place-form").onsubmit = () => send("place", { positions: inputs().map((input) => input.value.trim()) });

const SECONDS = 8, SCALES = [10, 20, 30, 50, 70, 100, 150, 200, 300, 500, 700, 1000, 2000, 5000]; // µV between traces
const isBad = (channel) => !["good", "unused", "unknown"].includes(channel.state);
let channels = [], groups = [], traces = [], names = "", rate = 1, fitted = 0, isDue = false;

const placeElectrodes = onChange((places, isDemo) => (groups = drawOutline($("head"), places, isDemo)));

const drawHead = onChange((all, isDemo) => {
  const placed = all.filter((channel) => channel.place);
  placeElectrodes(placed.map((channel) => channel.place), isDemo);
  placed.forEach((channel, index) => drawElectrode(groups[index], {
    kind: isBad(channel) ? "bad" : channel.state === "good" ? "good" : "unused",
    text: channel.short,
    words: `${channel.name}: ${channel.state}`,
    press: () => isDemo && send("loosen", { channel: channel.name }),
  }));

  const byState = Map.groupBy(all, (channel) => channel.state), good = byState.get("good") ?? [];
  const listed = (some) => some.map((channel) => channel.name).join(", ");
  $("electrode-list").replaceChildren(
    ...[...byState].filter(([, some]) => isBad(some[0])).map(([state, some]) =>
      html("li", { class: "bad" }, `■ ${listed(some)}: ${state}`)),
    ...(good.length ? [html("li", {}, `● ${count(good.length, "electrode")}: good`)] : []),
    ...(byState.has("unused") ? [html("li", { class: "quiet" }, `○ ${listed(byState.get("unused"))}: not used`)] : []),
  );
});

export function check(state) {
  channels = state.channels;
  drawHead(channels, state.demo);
  const nBad = channels.filter(isBad).length, isGood = channels.some((channel) => channel.state === "good");
  const waiting = state.classes.length ? "Waiting for a usable signal" : `${state.signal.words}…`;
  write($("electrode-verdict"), nBad ? `Check ${count(nBad, "electrode")}` : isGood ? "All electrodes are good" : waiting);
  const defaults = "These positions are only the board's defaults. If yours differ, place your electrodes.";
  write($("coverage"), [state.are_defaults && defaults, state.coverage].filter(Boolean).join(" "));
}

/** What comes after the person has looked away, or from another command, does not continue these traces. */
export function clearTraces() {
  traces = [];
  fitted = 0;
  $("traces").width = 0;
}

export function onTraces(message) {
  if (names !== (names = JSON.stringify([message.names, message.rate]))) clearTraces();
  rate = message.rate;
  traces = message.samples.map((samples, index) => (traces[index] ?? []).concat(samples).slice(-SECONDS * rate));
  if (!isDue) requestAnimationFrame(drawTraces);
  isDue = true;
}

const quantile = (values, share) => Float32Array.from(values).sort()[Math.floor(share * (values.length - 1))];

/** Most traces then keep to their rows, and a blink or a bad electrode still stands out. It changes only when far off. */
function fittingScale() {
  const sound = traces.filter((_, index) => channels[index] && !isBad(channels[index]));
  const swings = sound.map((trace) => quantile(trace.filter((_, sample) => sample % 4 === 0).map(Math.abs), 0.95));
  const needed = 2.8 * quantile(swings, 0.75);
  if (needed > fitted || needed < fitted / 2) fitted = SCALES.find((scale) => scale >= 1.1 * needed) ?? SCALES.at(-1);
  write($("scale").options[0], fitted ? `auto: ${fitted}` : "auto");
  return fitted || SCALES.at(-1);
}

function drawTraces() {
  isDue = false;
  const canvas = $("traces"), pen = canvas.getContext("2d"), style = getComputedStyle(canvas);
  const { clientWidth: width, clientHeight: height } = canvas, colour = (name) => style.getPropertyValue(name);
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  const em = parseFloat(style.fontSize), left = 3.2 * em, bottom = height - 1.2 * em;
  const row = bottom / (traces.length + 0.5), scale = fittingScale(), gain = row / ($("scale").value || scale);
  const second = (width - left) / SECONDS;

  pen.font = `${0.8 * em}px ${style.fontFamily}`;
  pen.textAlign = "center";
  pen.textBaseline = "middle";
  for (let ago = 1; ago <= SECONDS; ago++) {
    pen.fillStyle = colour("--paper");
    pen.fillRect(width - ago * second, 0, 1, bottom);
    pen.fillStyle = colour("--quiet");
    pen.fillText(`−${ago} s`, width - ago * second, height - 0.5 * em);
  }
  pen.font = `${Math.min(em, 1.1 * row)}px ${style.fontFamily}`;
  pen.textAlign = "left";
  traces.forEach((trace, index) => {
    const channel = channels[index], middle = (index + 0.75) * row;
    if (!channel) return;
    pen.fillStyle = pen.strokeStyle = colour(isBad(channel) ? "--bad" : channel.state === "unused" ? "--quiet" : "--ink");
    pen.fillText(channel.short, 0, middle, left - 0.4 * em);
    const room = row * (isBad(channel) ? 0.5 : 4); // or a bad channel would hide the others
    pen.beginPath();
    trace.forEach((value, sample) => {
      const swing = Math.max(-room, Math.min(room, value * gain));
      pen.lineTo(width - ((trace.length - sample) * second) / rate, middle - swing);
    });
    pen.stroke();
  });
}
