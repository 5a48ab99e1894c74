// The view that asks for one row at a time.

import { byId, fill, make, name, whenChanged } from "./dom.js";
import { showSimilar } from "./list.js";
import { inBrief, inFull, isImageAlone, labels, title } from "./rows.js";
import { classSearch } from "./search.js";
import { act, state } from "./session.js";

let choices = [];
let shownRow;

/** A few classes keep their keys from row to row. Of many, the likeliest get them. */
function keyed(question, classes) {
  if (classes.every((label) => /^\d$/.test(label))) return classes.map((label) => [label, label]);
  const keys = classes.every((label) => /^-?\d/.test(label)) ? "abcdefghi" : "123456789";
  const offered = classes.length <= keys.length ? classes : (question.likeliest ?? []);
  return offered.map((label, position) => [keys[position], label]);
}

function answer(label, isNew = false) {
  if (!state.question) return;
  const { row, name: number, given } = state.question;
  const what = label === given ? ["kept ", name(given)] : [name(given), " → ", name(label)];
  const done = [`Saved. Row ${number}: `, ...(label === null ? ["skipped"] : what), "."];
  act("answer", { labels: [[row, label]], how: "asked", new: isNew }, done);
}

const keep = () => answer(state.question?.given);
const skip = () => answer(null);
const focus = () => byId(state.question ? "content" : "no-question").focus({ preventScroll: true });
const search = classSearch(byId("check-search"), "Type to find or add a class", answer, focus);
byId("skip").onclick = skip;

function reason(question) {
  if (question.random) return [make("b.tag", "Random"), " It measures, so it has no hints."];
  return [make("b.tag.suspect", "Suspect"), " The model doubts its label, or cannot decide."];
}

function choiceButtons(question) {
  const button = (spec, key, onclick, ...text) =>
    make(spec, { onclick }, make("kbd", key), " ", make("span", text));
  const others = choices
    .filter(([, label]) => label !== question.given)
    .map(([key, label]) => {
      const isSuggested = label === question.suggested;
      const note = isSuggested && make("em", " suggested");
      const spec = isSuggested ? "button.suggested" : "button";
      return button(spec, key, () => answer(label), name(label), note);
    });
  const kept = button(
    "button.keep",
    "Enter",
    keep,
    "Keep the label ",
    make("b", name(question.given)),
  );
  return [kept, make("div.others", others)];
}

function similarRows(question, canCompare) {
  if (question.random) return [];
  if (!canCompare) return state.troubles.length ? [] : make("p.faint", "Looking for similar rows…");
  const together = make(
    "button.link",
    { onclick: decideTogether },
    make("kbd", "="),
    " Decide similar rows together",
  );
  return [
    make("div.heading", make("h3", "Similar rows, and their labels"), together),
    make(
      isImageAlone(question) ? "ul.rows.gallery" : "ul.rows",
      question.similar.map((row) => make("li", inBrief(row), make("p.labels", labels(row)))),
    ),
  ];
}

function decideTogether() {
  if (state.canCompare && state.question?.random === false) showSimilar(state.question);
}

const drawContent = whenChanged((row) => fill(byId("content"), inFull(row)));

// A new ranking must not change what a key means while someone is about to press it.
const drawChoices = whenChanged((_row, classes) => {
  choices = keyed(state.question, classes);
  fill(byId("reason"), reason(state.question));
  fill(byId("choices"), choiceButtons(state.question));
});

const drawSimilar = whenChanged((_row, _similar, canCompare) =>
  fill(byId("similar"), state.question && similarRows(state.question, canCompare)),
);

function draw() {
  const { question, classes, canCompare, troubles } = state;
  byId("question").hidden = !question;
  byId("no-question").hidden = Boolean(question);
  drawSimilar(question?.row, question?.similar, canCompare, troubles);
  if (question) {
    const { row, name: number, images, texts, cells, unshown } = question;
    fill(byId("row-name"), title(question));
    drawContent({ row, name: number, images, texts, cells, unshown });
    drawChoices(row, classes, question.random);
  }
  if (question?.row !== shownRow) {
    byId("content").scrollTop = 0;
    if (byId("question").getBoundingClientRect().top < 0) scrollTo(0, 0);
    focus();
  }
  shownRow = question?.row;
}

function keys() {
  const picks = choices.map(([key, label]) => [key, () => answer(label)]);
  return { ...Object.fromEntries(picks), Enter: keep, ArrowRight: skip, "=": decideTogether };
}

export const check = { draw, keys, search, enter: focus };
