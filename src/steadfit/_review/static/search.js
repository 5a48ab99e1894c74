// A box that finds a class by a few of its letters, or adds one.

import { fill, make, name } from "./dom.js";
import { state } from "./session.js";

const MOST_SHOWN = 200;

const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const wordsOf = (text) => plain(text).match(/[\p{L}\p{N}]+/gu) ?? [];

/** How well a query fits a class: 0 is best, and -1 is not at all. */
function distance(query, label) {
  const [typed, words] = [wordsOf(query), wordsOf(label)];
  const [letters, whole] = [typed.join(""), words.join("")];
  const tests = [label === query, plain(label) === plain(query)];
  if (letters) {
    tests.push(
      whole.startsWith(letters),
      typed.every((part) => words.some((word) => word.startsWith(part))),
      words
        .map((word) => word[0])
        .join("")
        .startsWith(letters),
      typed.every((part) => whole.includes(part)),
    );
  }
  return [...tests, plain(label).includes(plain(query))].indexOf(true);
}

function matches(query) {
  if (!query) return state.classes;
  return state.classes
    .map((label) => [distance(query, label), label])
    .filter(([far]) => far >= 0)
    .sort((a, b) => a[0] - b[0] || a[1].length - b[1].length)
    .map(([, label]) => label);
}

/** Put the box into `holder`. It calls `choose(label, isNew)`, and `leave()` to pass on the focus. */
export function classSearch(holder, placeholder, choose, leave) {
  const list = make("ul", {
    id: `${holder.id}-options`,
    role: "listbox",
    hidden: true,
    tabIndex: -1,
  });
  const input = make("input", {
    type: "text",
    role: "combobox",
    placeholder,
    ariaLabel: placeholder,
    ariaExpanded: false,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: false,
  });
  input.setAttribute("aria-controls", list.id);
  holder.append(input, list);
  let options = [];
  let active = -1;

  function highlight(position) {
    active = position;
    [...list.children].forEach((item, at) => (item.ariaSelected = at === active));
    input.setAttribute("aria-activedescendant", list.children[active]?.id ?? "");
    list.children[active]?.scrollIntoView({ block: "nearest" });
  }

  function open() {
    const query = input.value.trim();
    const found = matches(query).slice(0, MOST_SHOWN);
    const isNew = query && !found.some((label) => label.toLowerCase() === query.toLowerCase());
    options = [...found.map((label) => [label, false]), ...(isNew ? [[query, true]] : [])];
    fill(
      list,
      options.map(([label, adds], at) =>
        make(
          "li",
          { id: `${list.id}-${at}`, role: "option", onclick: () => pick(at) },
          adds
            ? ["Add the class “", name(label), "” ", !at && make("kbd", "↓ Enter")]
            : name(label),
        ),
      ),
    );
    list.hidden = false;
    input.ariaExpanded = true;
    list.scrollIntoView({ block: "nearest" });
    highlight(query && found.length ? 0 : -1); // So a typo and Enter never add a class.
  }

  function pick(position) {
    if (!options[position]) return;
    leave();
    choose(...options[position]);
  }

  input.onfocus = input.oninput = open;
  input.onblur = () => {
    input.value = "";
    input.ariaExpanded = false;
    list.hidden = true;
  };
  list.onmousedown = (event) => event.preventDefault(); // The box would lose the focus and close.
  input.onkeydown = (event) => {
    const action = {
      ArrowDown: () => highlight(Math.min(active + 1, options.length - 1)),
      ArrowUp: () => highlight(active > 0 ? active - 1 : options.length - 1),
      Enter: () => pick(active),
      Escape: leave,
    }[event.key];
    if (action && !event.isComposing) {
      event.preventDefault();
      action();
    }
  };
  return input;
}
