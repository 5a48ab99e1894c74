// Building the page. Users' text only ever becomes text nodes.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat().filter(Boolean);

/** An element such as `make("p.faint", {title}, "text", child)`. Empty children are left out. */
export function make(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  element.append(...present(children));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

/** Wrap `draw` so that it runs only for new data, and focus and selection survive otherwise. */
export function whenChanged(draw) {
  let drawn;
  return (...data) => {
    const wanted = JSON.stringify(data);
    if (wanted !== drawn) draw(...data);
    drawn = wanted;
  };
}

export const name = (text) => make("bdi.name", text);
export const count = (number) => number.toLocaleString("en-US");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
