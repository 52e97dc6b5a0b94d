// The signal check: traces, and each electrode's state.

import { $, count, html, onChange, svg, write } from "./dom.js";
import { send } from "./link.js";

const SECONDS = 8, HEAD = 100, DENSE_CAP = 24;
const isBad = (channel) => !["good", "unused", "unknown"].includes(channel.state);
let channels = [], traces = [], rate = 1, isDue = false;

const placeElectrodes = onChange((places, isDemo) => {
  const gaps = places.flatMap(([x, y], index) => places.slice(index + 1).map(([u, v]) => Math.hypot(x - u, y - v)));
  const radius = Math.max(3, Math.min(12, 0.48 * HEAD * Math.min(...gaps)));
  $("head").replaceChildren(
    svg("circle", { class: "outline", r: HEAD }),
    svg("path", { class: "outline", d: "M-13-99 0-116 13-99M-99-16q-11-2-10 16t10 16M99-16q11-2 10 16t-10 16" }),
    ...places.map(([x, y]) => svg("g", {
      transform: `translate(${HEAD * x} ${-HEAD * y}) scale(${radius / 10})`,
      ...(isDemo ? { role: "button", tabindex: 0 } : { role: "img" }),
    })),
  );
});

const drawHead = onChange((all, isDemo) => {
  const placed = all.filter((channel) => channel.place);
  placeElectrodes(placed.map((channel) => channel.place), isDemo);
  $("head").querySelectorAll("g").forEach((group, index) => {
    const channel = placed[index], words = `${channel.name}: ${channel.state}`;
    group.setAttribute("class", isBad(channel) ? "bad" : channel.state === "good" ? "good" : "unused");
    group.setAttribute("aria-label", words);
    group.replaceChildren(
      svg("title", {}, words),
      isBad(channel)
        ? svg("rect", { class: "electrode", x: -10, y: -10, width: 20, height: 20, rx: 2 })
        : svg("circle", { class: "electrode", r: 10 }),
      svg("text", { "font-size": Math.min(8.5, 25 / channel.short.length) }, channel.short),
    );
    group.onclick = () => isDemo && send("loosen", { channel: channel.name });
    group.onkeydown = (event) => ["Enter", " "].includes(event.key) && group.onclick();
  });

  const groups = Map.groupBy(all, (channel) => channel.state), bad = all.filter(isBad);
  const names = (own) => own.map((channel) => channel.name).join(", ");
  const good = groups.get("good") ?? [];
  $("electrode-list").replaceChildren(
    ...[...groups].filter(([, own]) => isBad(own[0])).map(([state, own]) =>
      html("li", { class: "bad" }, `■ ${names(own)}: ${state}`)),
    ...(good.length ? [html("li", {}, `● ${count(good.length, "electrode")}: good`)] : []),
    ...(groups.has("unused") ? [html("li", { class: "quiet" }, `○ ${names(groups.get("unused"))}: not used`)] : []),
  );
  write($("electrode-verdict"), bad.length
    ? `Check ${count(bad.length, "electrode")}`
    : good.length ? "All electrodes are good" : "Waiting for a usable signal");
});

const chooseScale = onChange((isDense) => ($("scale").value = isDense ? "200" : "50"));

export function render(state) {
  channels = state.channels;
  drawHead(channels, state.demo);
  if (!channels.length) write($("electrode-verdict"), `${state.signal.words}…`);
  chooseScale(channels.length > DENSE_CAP);
}

export function onTraces(message) {
  rate = message.rate;
  traces = message.samples.map((own, index) => (traces[index] ?? []).concat(own).slice(-SECONDS * rate));
  if (!isDue) requestAnimationFrame(drawTraces);
  isDue = true;
}

function drawTraces() {
  isDue = false;
  const canvas = $("traces"), pen = canvas.getContext("2d"), style = getComputedStyle(canvas);
  const { clientWidth: width, clientHeight: height } = canvas, colour = (name) => style.getPropertyValue(name);
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  const em = parseFloat(style.fontSize), left = 3.2 * em, bottom = height - 1.2 * em;
  const row = bottom / (traces.length + 0.5), gain = row / $("scale").value, second = (width - left) / SECONDS;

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
