// The three views, and the keys that they share.

import { check } from "./check.js";
import { byId, fill, name, whenChanged } from "./dom.js";
import { drawFigures } from "./figures.js";
import { list } from "./list.js";
import { result } from "./result.js";
import { act, follow, state } from "./session.js";

const views = { check, list, result };
const names = Object.keys(views);
let shown = null;

const drawSource = whenChanged((data, target) => {
  document.title = `steadfit review: ${data}`;
  fill(byId("source"), "“", name(target), "” in ", name(data));
});

function draw() {
  if (!state) return;
  const wanted = names.find((each) => location.hash === `#${each}`) ?? "check";
  const isNew = wanted !== shown;
  shown = wanted;
  for (const each of names) {
    byId(`${each}-view`).hidden = each !== shown;
    document.querySelector(`nav [href="#${each}"]`).ariaCurrent = each === shown ? "page" : null;
  }
  document.querySelector("aside").hidden = shown === "result";
  for (const button of document.querySelectorAll(".undo")) button.disabled = !state.canUndo;
  byId("finish").disabled = !state.canFinish || state.fitting.status === "running";
  byId("finish").classList.toggle("primary", state.figures.enough);
  drawSource(state.data, state.target);
  drawFigures(state);
  views[shown].draw();
  if (isNew) views[shown].enter();
}

function show(view) {
  location.hash = view;
  draw();
}

const turn = (step) => show(names.at((names.indexOf(shown) + step) % names.length));

async function undo() {
  if (state.canUndo && shown !== "result" && (await act("undo"))) views[shown].enter();
}

async function finish() {
  if (!byId("finish").disabled && (await act("finish"))) show("result");
}

/** Such as "a", "Ctrl+z" or "Shift+Enter". AltGr makes a character, though it reports Ctrl. */
function keyName(event) {
  if (event.getModifierState("AltGraph")) return event.key;
  const isCharacter = event.key.length === 1;
  const held = {
    Ctrl: event.ctrlKey || event.metaKey,
    Alt: event.altKey,
    Shift: event.shiftKey && !isCharacter,
  };
  return [...Object.keys(held).filter((each) => held[each]), event.key].join("+");
}

function onKey(event) {
  if (!state || event.target.matches("input[type=text], select")) return;
  const [key, view] = [keyName(event), views[shown]];
  if (event.target.matches("a, button") && ["Enter", " "].includes(key)) return;
  const action = {
    ...view.keys(),
    ArrowLeft: undo,
    "Ctrl+z": undo,
    "Ctrl+Enter": finish,
    "[": () => turn(-1),
    "]": () => turn(1),
    "/": () => view.search?.focus(),
  }[key];
  if (action) {
    event.preventDefault();
    if (!event.repeat || /Arrow(Up|Down)/.test(key)) action(); // A held key decides one row.
  } else if (key.length === 1 && key !== " ") {
    view.search?.focus(); // The character then lands in the box.
  }
}

addEventListener("hashchange", draw);
addEventListener("keydown", onKey);
byId("finish").onclick = finish;
for (const button of document.querySelectorAll(".undo")) button.onclick = undo;
document.querySelector("nav").onclick = (event) => event.target.blur(); // Enter is for the rows.
follow(draw);
