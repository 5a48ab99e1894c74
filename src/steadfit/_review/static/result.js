// The view of the refit: its progress, and then its figures beside the earlier ones.

import { byId, counted, fill, make, name, whenChanged } from "./dom.js";
import { figureTile } from "./figures.js";
import { state } from "./session.js";

function notYet() {
  return [
    make("h2", "No new model yet"),
    make(
      "p",
      "“Finish and fit again” trains with your answers and the model’s own settings. " +
        "The new model gets a folder of its own, so the earlier one is kept.",
    ),
  ];
}

function running({ stage, done, total }) {
  return [
    make("h2", "Fitting again"),
    make("p", name(stage), total ? `: ${done} of ${total}` : "…"),
    make("progress", total ? { value: done, max: total } : {}),
    make(
      "p.faint",
      "You may close this tab, or go on checking. Later answers wait for the next fit.",
    ),
  ];
}

function failed({ error }) {
  return [
    make("h2", "The fit failed"),
    make("ul.rules", make("li.missed", error)),
    make("p", "Your answers and the earlier model are as they were. Finish again to retry."),
  ];
}

function done({ title, checked, reported, before, after, verdict, folder }, isBehind) {
  return [
    make("h2", `${title} after ${counted(checked, "check")}`),
    make(
      "div.tiles",
      figureTile("div", "Earlier model, by its own report", reported),
      before && figureTile("div", "Earlier model, measured like the new", before),
      figureTile("div.main", "New model", after),
    ),
    verdict && make("p.verdict", make("b", verdict)),
    make(
      "p",
      "The new model is in ",
      make("code", name(folder)),
      ", and the earlier one is kept. ",
      before
        ? "The last two figures share their rows and their method. "
        : "These two figures compare only if they rest on the same labels. ",
      !verdict && "A difference that is small beside the intervals may be chance.",
    ),
    isBehind &&
      make("ul.rules", make("li", "Your answers have changed since. Finish again to use them.")),
  ];
}

const drawOutcome = whenChanged((fitting, isBehind) => {
  const parts = { running, failed, done }[fitting.status] ?? notYet;
  fill(byId("outcome"), parts(fitting, isBehind));
});

const drawReport = whenChanged((folder) => {
  byId("open-report").hidden = !folder;
  fill(
    byId("report"),
    folder && make("iframe", { src: "report", title: "The new model’s report" }),
  );
});

function draw() {
  drawOutcome(state.fitting, state.canFinish);
  drawReport(state.fitting.hasReport && state.fitting.folder);
}

export const result = {
  draw,
  keys: () => ({}),
  enter: () => byId("result-view").focus({ preventScroll: true }),
};
