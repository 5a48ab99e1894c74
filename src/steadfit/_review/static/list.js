// The view that filters rows, decides many at once, and changes earlier answers.
// It is read again only after the user has acted, so that no row moves away under their hand.

import { byId, count, counted, fill, make, name } from "./dom.js";
import { inBrief, isImageAlone, labels, title } from "./rows.js";
import { classSearch } from "./search.js";
import { act, read, state } from "./session.js";

const wanted = { show: "open", given: null, mixUp: null, like: null, start: 0 };
let page = { rows: [], mixUps: [] };
let current = 0;
let requests = 0;
let loading = false;

const boxes = () => [...byId("rows").querySelectorAll("input")];
const selected = () => boxes().flatMap((box, at) => (box.checked ? [page.rows[at]] : []));
const targets = () => (selected().length ? selected() : page.rows.slice(current, current + 1));
const focus = () => (boxes()[current] ?? byId("rows")).focus({ preventScroll: true });

async function load({ refocus = true } = {}) {
  const { show, given, mixUp, like, start } = wanted;
  const pairs = [
    ["show", show],
    ["given", given],
    ["like", like?.row],
    ["start", start],
  ];
  pairs.push(...(mixUp ?? []).map((label) => ["mixUp", label]));
  const number = ++requests;
  byId("rows").ariaBusy = loading = true;
  const found = await read(
    `rows?${new URLSearchParams(pairs.filter(([, value]) => value != null))}`,
  );
  if (number !== requests) return;
  page = found ?? { rows: [], mixUps: [], total: 0, start: 0, page: 0 };
  wanted.start = page.start;
  current = Math.max(0, Math.min(current, page.rows.length - 1));
  drawFilters();
  drawRows();
  byId("rows").ariaBusy = loading = false;
  if (refocus && document.activeElement !== search) focus();
}

function filter(changes, options) {
  Object.assign(wanted, { start: 0 }, changes);
  current = 0;
  scrollTo(0, 0);
  return load(options);
}

/** Open the list on the unchecked rows with this one's label, the most similar first. */
export function showSimilar(row) {
  Object.assign(wanted, { show: "open", given: row.given, mixUp: null, like: row, start: 0 });
  current = 0;
  location.hash = "list";
}

function offer(select, options, chosen, change) {
  const texts = options.map(([, text]) => text);
  if (
    JSON.stringify([...select.options].map((each) => each.textContent)) !== JSON.stringify(texts)
  ) {
    fill(
      select,
      texts.map((text) => make("option", text)),
    );
  }
  select.selectedIndex = options.findIndex(
    ([value]) => JSON.stringify(value) === JSON.stringify(chosen),
  );
  select.onchange = () => filter(change(options[select.selectedIndex][0]), { refocus: false });
}

function drawFilters() {
  const { given, mixUp, like } = wanted;
  const mixUps = [...page.mixUps];
  if (mixUp && !mixUps.some(([from, to]) => from === mixUp[0] && to === mixUp[1])) {
    mixUps.push([...mixUp, page.total]);
  }
  const pairs = mixUps.map(([from, to, rows]) => [[from, to], `${from} → ${to} (${count(rows)})`]);
  const classes = state.classes.map((label) => [label, label]);
  byId("show").value = wanted.show;
  offer(byId("given"), [[null, "Any"], ...classes], given, (given) => ({ given, mixUp: null }));
  offer(byId("mix-up"), [[null, "Any"], ...pairs], mixUp, (mixUp) => ({ mixUp }));
  byId("unlike").hidden = !like;
  fill(byId("unlike"), like && `Stop sorting by likeness to row ${like.name}`);
}

function drawRows() {
  const { rows, start, total } = page;
  fill(
    byId("rows"),
    rows.map((row, at) => {
      const box = make("input", {
        type: "checkbox",
        ariaLabel: `Select row ${row.name}`,
        onfocus: () => mark(at),
        onchange: () => mark(at),
      });
      const about = make(
        "p.labels",
        labels(row),
        make("small", title(row), row.random && " · drawn at random"),
      );
      return make("li", make("label", box, inBrief(row), about));
    }),
  );
  byId("rows").classList.toggle("gallery", rows.some(isImageAlone));
  const extent = `${count(start + 1)} to ${count(start + rows.length)} of ${counted(total, "row")}`;
  fill(byId("extent"), total ? extent : "There is no such row.");
  byId("previous").disabled = !start;
  byId("next").disabled = start + rows.length >= total;
  byId("take-all").hidden = wanted.show !== "open";
  byId("ask-again").hidden = wanted.show !== "skipped";
  mark(current);
}

/** Make one row the current one, and say which rows an action would decide. */
function mark(position) {
  current = position;
  boxes().forEach((box, at) => {
    box.tabIndex = at === current ? 0 : -1;
    box.closest("li").classList.toggle("current", at === current);
  });
  const [chosen, row] = [selected().length, page.rows[current]];
  fill(byId("targets"), chosen ? `${counted(chosen, "row")} selected` : row && `Row ${row.name}`);
  byId("select-all").checked = chosen > 0 && chosen === page.rows.length;
  byId("select-all").indeterminate = chosen > 0 && chosen < page.rows.length;
  for (const id of ["keep-all", "take-all", "ask-again", "select-all"]) byId(id).disabled = !row;
  draw();
}

function draw() {
  const row = page.rows[current];
  byId("like").disabled = !state.canCompare || !row || (row.random && row.answer === null);
}

function move(step, { selecting = false } = {}) {
  const [from, to] = [boxes()[current], boxes()[current + step] ?? boxes()[current]];
  if (!to) return;
  if (selecting) from.checked = to.checked = true;
  mark(boxes().indexOf(to));
  focus();
  to.closest("li").scrollIntoView({ block: "nearest" });
}

function selectAll(checked) {
  boxes().forEach((box) => (box.checked = checked));
  mark(current);
}

async function decide(labelOf, isNew = false) {
  const rows = targets();
  if (loading || !rows.length) return;
  const answers = rows.map((row) => [row.row, labelOf(row)]);
  const how = rows[0].answer === null ? "listed" : "changed";
  const done =
    rows.length > 1
      ? `Saved ${counted(rows.length, "answer")}.`
      : [`Saved. Row ${rows[0].name}: `, name(answers[0][1]), "."];
  if (await act("answer", { labels: answers, how, new: isNew }, done)) {
    current = page.rows.indexOf(rows[0]);
    await load();
    move(0);
  }
}

async function askAgain() {
  const rows = targets().map((row) => row.row);
  if (rows.length && (await act("ask-again", { rows }))) location.hash = "check";
}

const keep = () => decide((row) => row.given);
const take = () => decide((row) => row.suggested);
const sortByLikeness = () => byId("like").disabled || filter({ like: page.rows[current] });
const relabel = (label, isNew) => decide(() => label, isNew);
const search = classSearch(byId("list-search"), "Type a class to give them", relabel, focus);

byId("show").onchange = (event) =>
  filter({ show: event.target.value, mixUp: null, like: null }, { refocus: false });
document.querySelector(".filters").onkeydown = (event) => {
  if (event.key === "Escape") focus();
};
byId("select-all").onchange = (event) => selectAll(event.target.checked);
byId("keep-all").onclick = keep;
byId("take-all").onclick = take;
byId("ask-again").onclick = askAgain;
byId("like").onclick = sortByLikeness;
byId("unlike").onclick = () => filter({ like: null });
byId("previous").onclick = () => filter({ start: page.start - page.page });
byId("next").onclick = () => filter({ start: page.start + page.page });

const keys = () => ({
  ArrowDown: () => move(1),
  ArrowUp: () => move(-1),
  "Shift+ArrowDown": () => move(1, { selecting: true }),
  "Shift+ArrowUp": () => move(-1, { selecting: true }),
  "Ctrl+a": () => selectAll(true),
  Escape: () => selectAll(false),
  Enter: keep,
  "Shift+Enter": { open: take, skipped: askAgain }[wanted.show],
  "=": sortByLikeness,
});

export const list = { draw, keys, search, enter: load };
