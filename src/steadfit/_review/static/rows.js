// A row's content and labels, in full or in brief.

import { counted, make, name } from "./dom.js";

function images(row, size) {
  return Array.from({ length: row.images }, (_, column) => {
    const image = make(`img.${size}`, {
      src: `image/${row.row}/${column}/${size}`,
      alt: `The image of row ${row.name}`,
      onerror: () => image.replaceWith(make("p.faint", "The image cannot be read.")),
    });
    return image;
  });
}

const value = (text) => (text ? name(text) : make("i.faint", "empty"));

function cells(row) {
  const pairs = row.cells.map(([column, text]) =>
    make("div", make("dt", { title: column }, name(column)), make("dd", value(text))),
  );
  return pairs.length > 0 && make("dl", pairs);
}

export function inFull(row) {
  const isAlone = row.texts.length === 1 && !row.cells.length;
  return [
    ...images(row, "large"),
    ...row.texts.map(([column, text]) =>
      make("p.text", { dir: "auto" }, !isAlone && make("small", name(column)), value(text)),
    ),
    cells(row),
    row.unshown > 0 && make("p.faint", `And ${counted(row.unshown, "less telling column")}.`),
  ];
}

export const isImageAlone = (row) => row.images > 0 && !row.texts.length && !row.cells.length;

export function inBrief(row) {
  const texts = row.texts.map(([, text]) => make("p.text", { dir: "auto" }, value(text)));
  return make(
    "div.brief",
    images(row, "small"),
    !isImageAlone(row) && make("div", texts, cells(row)),
  );
}

export const title = (row) => [
  `Row ${row.name}`,
  row.id && make("span.faint", " · ", name(row.id)),
];

/** The given label, and then what a check or else the model makes of it. */
export function labels(row) {
  const given = name(row.given);
  if (row.answer === row.given) return [make("b", given), make("span.faint", " checked")];
  if (row.answer !== null) {
    return [make("s", given), " ", make("b", name(row.answer))];
  }
  const doubted = row.suggested !== undefined && row.suggested !== row.given;
  return [make("b", given), doubted && make("span.suggestion", " →\u00a0", name(row.suggested))];
}
