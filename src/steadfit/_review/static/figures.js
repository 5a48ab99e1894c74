// The counts and the measured figures, each with what it rests on.

import { byId, count, counted, fill, make, name, whenChanged } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";

export function tile(spec, heading, value, ...lines) {
  const paragraphs = lines.map((line) =>
    typeof line === "string" ? line && make("p", line) : line,
  );
  return make(spec, make("h2", heading), make("b", value), paragraphs);
}

export function figureTile(spec, heading, figure, ...lines) {
  if (!figure) return tile(spec, heading, "Not measured", ...lines);
  const interval = figure.interval && `90% interval ${figure.interval}`;
  return tile(spec, heading, figure.value, interval, figure.basis, ...lines);
}

function shape(tag, attributes, ...children) {
  const element = document.createElementNS(SVG, tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

/** The figure and its interval against the number of checks. */
function chart(history, key) {
  const points = history.filter((point) => point[key]);
  if (points.length < 2) return null;
  const values = points.flatMap((point) => point[key]);
  const [first, last] = [points[0].checked, points.at(-1).checked];
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const line = (part) =>
    points.map((point) => {
      const x = (point.checked - first) / (last - first);
      return `${x},${(high - point[key][part]) / (high - low || 1)}`;
    });
  const caption = `From ${count(first)} to ${count(last)} checks`;
  return shape(
    "svg",
    { viewBox: "0 -0.05 1 1.1", preserveAspectRatio: "none", role: "img" },
    shape("title", {}, caption),
    shape("polygon", { points: [...line(1), ...line(2).reverse()].join(" ") }),
    shape("polyline", { points: line(0).join(" ") }),
  );
}

const drawAll = whenChanged((tally, figures, history, file, isFitting) => {
  const { noise, score, left, reported, title } = figures;
  const missing = tally.needed - tally.random;
  const wait =
    missing > 0 ? `${counted(missing, "more random row")} will measure it` : "measuring…";
  const isReportMeasured = reported?.basis.startsWith("measured");
  const needsFit = noise || !figures.isLive;
  const unscored = needsFit ? "new checks count only after a fit" : !isReportMeasured && wait;
  fill(
    byId("figures"),
    tile(
      "div.count",
      "Checked",
      count(tally.checked),
      `of ${count(tally.rows)}`,
      `${count(tally.random)} at random`,
    ),
    tile(
      "div.count",
      "Errors found",
      count(tally.wrong),
      left && `about ${left.value} left`,
      left && `(${left.interval})`,
    ),
    figureTile("div", "Wrong labels in the data", noise, noise ? chart(history, "noise") : wait),
    figureTile("div.main", title, score ?? reported, score ? chart(history, "score") : unscored),
  );
  fill(
    byId("advice"),
    figures.advice && make(figures.enough ? "li.met" : "li.plain", figures.advice),
    tally.caution && make("li", tally.caution),
    isFitting && make("li.plain", "The ranking and these figures wait for the fit. You can go on."),
  );
  fill(byId("file"), "Each answer is saved in ", name(file), ".");
});

export function drawFigures({ tally, figures, history, file, fitting }) {
  drawAll(tally, figures, history, file, fitting.status === "running");
}
