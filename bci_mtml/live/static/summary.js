// The summary: the verdict, accuracy against trials, the confusion, the scalp maps and the spectra.

import { title } from "./classes.js";
import { $, $$, html, onChange, percent, svg, write } from "./dom.js";

const PLOT = { left: 72, right: 660, top: 40, bottom: 310 };

function drawCurve({ accuracy, bound, chance }) {
  const last = Math.max(2, accuracy.length);
  const x = (trial) => PLOT.left + ((trial - 1) / (last - 1)) * (PLOT.right - PLOT.left);
  const y = (share) => PLOT.bottom - Math.min(1, share) * (PLOT.bottom - PLOT.top);
  const points = (shares) => shares.map((share, index) => `${x(index + 1)},${y(share)}`).join(" ");
  const across = (share, kind) => svg("line", { class: kind, x1: PLOT.left, x2: PLOT.right, y1: y(share), y2: y(share) });
  const text = (left, top, anchor, words) => svg("text", { x: left, y: top, "text-anchor": anchor }, words);
  const step = [1, 2, 5, 10, 20, 50, 100, 200, 500].find((size) => last / size <= 10) ?? 1000;
  const ticks = Array.from({ length: Math.floor(last / step) }, (_, index) => (index + 1) * step);
  $("curve").replaceChildren(
    ...[0, 0.25, 0.5, 0.75, 1].flatMap((share) => [across(share, "grid"), text(PLOT.left - 10, y(share) + 5, "end", percent(share))]),
    ...ticks.map((trial) => text(x(trial), PLOT.bottom + 22, "middle", String(trial))),
    text((PLOT.left + PLOT.right) / 2, PLOT.bottom + 44, "middle", "trials"),
    svg("polygon", { class: "guessing", points: `${x(1)},${y(0)} ${points(bound)} ${x(bound.length)},${y(0)}` }),
    across(chance, "chance"),
    svg("polyline", { class: "accuracy", points: points(accuracy) }),
    svg("circle", { cx: x(accuracy.length), cy: y(accuracy.at(-1)), r: 6 }),
    svg("rect", { class: "guessing", x: PLOT.left, y: 4, width: 26, height: 16 }),
    text(PLOT.left + 34, 19, "start", "Guessing stays below, 19 times in 20"),
    svg("line", { class: "chance", x1: 496, x2: 520, y1: 12, y2: 12 }),
    text(526, 19, "start", `Chance, ${percent(chance)}`),
  );
}

function drawConfusion({ classes, confusion }) {
  const rows = confusion.map((counts, cue) => html("tr", {},
    html("th", { scope: "row" }, title(classes[cue])),
    ...counts.map((number, answer) => {
      const cell = html("td", { class: cue === answer ? "right" : "" }, String(number));
      cell.style.setProperty("--share", number && number / counts.reduce((sum, own) => sum + own));
      return cell;
    })));
  const heads = classes.map((name) => html("th", { scope: "col" }, title(name)));
  $("confusion").replaceChildren(html("tr", {}, html("th", {}, ""), ...heads), ...rows);
}

const draw = onChange((summary) => {
  write($("headline"), summary.headline);
  write($("advice"), summary.advice || "The summary appears after a cued run.");
  write($("small-print"), summary.notes);
  for (const card of $$("#summary .result")) card.hidden = !summary.accuracy.length;
  if (!summary.accuracy.length) return;
  drawCurve(summary);
  drawConfusion(summary);
  $("maps-card").hidden = !summary.maps;
  write($("maps-title"), `This person's scalp maps, against ${summary.against}`);
  if (summary.maps) $("maps").src = `maps.png?${summary.maps}`;
  $("spectra-card").hidden = !(summary.maps && summary.spectra);
  if (!$("spectra-card").hidden) $("spectra").src = `spectra.svg?${summary.maps}`;
});

export const render = (state) => draw(state.summary);
