// The summary: the verdict and the person's days, with the statistics one click away.

import { $, count, html, onChange, percent, svg, title, write } from "./common.js";

const PLOT = { left: 72, right: 660, top: 40, bottom: 310 };
let pictures = "";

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
      cell.style.setProperty("--share", number && number / counts.reduce((sum, one) => sum + one));
      return cell;
    })));
  const heads = classes.map((name) => html("th", { scope: "col" }, title(name)));
  $("confusion").replaceChildren(html("tr", {}, html("th", {}, ""), ...heads), ...rows);
}

function meter(share, chance) {
  const bar = html("div", { class: "bar cued" }), track = html("div", { class: "track" }, bar);
  bar.style.width = percent(share);
  if (chance) track.style.setProperty("--chance", percent(chance));
  return track;
}

const ringWords = ({ hits, rings, seconds }) =>
  `${hits} of ${count(rings, "ring")}${hits ? `, typically in ${seconds.toFixed(1)} s` : ""}`;

function drawDays({ days, today }) {
  $("days").replaceChildren(...days.toReversed().flatMap((day) => {
    const rows = day.runs.map(({ classes, right, total }) =>
      [classes.map(title).join(", "), meter(right / total, 1 / classes.length), `${right} of ${total} right`]);
    if (day.rings) rows.push(["Free control", meter(day.hits / day.rings), ringWords(day)]);
    const name = day.day === today ? `Day ${day.day}, today` : `Day ${day.day}`;
    return rows.map((cells, index) =>
      html("tr", {}, html("th", { scope: "row" }, index ? "" : name), ...cells.map((cell) => html("td", {}, cell))));
  }));
  const last = days.at(-1);
  write($("rings"), last?.day === today && last.rings ? `In free control you reached ${ringWords(last)}.` : "");
}

/** Drawing them takes the command a second or two, so they are asked for only when they are to be seen. */
function showPictures() {
  for (const [id, file] of [["maps", "maps.png"], ["spectra", "spectra.svg"]]) {
    $(`${id}-card`).hidden = !pictures;
    $(id).onerror = () => ($(`${id}-card`).hidden = true);
    if (pictures && $("statistics").open) $(id).src = `${file}?${pictures}`;
  }
}

const draw = onChange((summary) => {
  drawDays(summary);
  if (!summary.accuracy.length) return;
  drawCurve(summary);
  drawConfusion(summary);
  write($("maps-title"), `Your scalp maps, against ${summary.baseline.length > 1 ? "the mean of the movements" : "rest"}`);
  write($("maps-note"), summary.bad.length ? `Left out for a bad signal: ${summary.bad.join(", ")}.` : "");
  pictures = summary.maps;
  showPictures();
});

export const render = (state) => draw(state.summary);

$("statistics").ontoggle = showPictures;
