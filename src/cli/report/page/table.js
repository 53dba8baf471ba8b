// Tables that sort by any column.

import { make } from "./dom.js";

export function withBar(text, share) {
  const bar = make("span", { className: "bar" });
  bar.style.setProperty("--share", `${100 * (share || 0)}%`);
  return make("span", {}, text, bar);
}

function compare(a, b) {
  return typeof a === "string"
    ? a.localeCompare(b, "en", { numeric: true })
    : (a ?? -1) - (b ?? -1);
}

// A column has a `title`, a row's `value` to sort by, and `show`, which makes a cell's content from
// that value and the row. The rows come in descending order of column `sortedBy`, if one is given.
export function fillTable(table, columns, rows, sortedBy) {
  const lines = rows.map((row) => ({
    row,
    element: make(
      "tr",
      {},
      ...columns.map(({ value, show }) => make("td", {}, show(value(row), row))),
    ),
  }));
  const body = make("tbody", {}, ...lines.map((line) => line.element));
  const sortBy = (index) => {
    const before = heads[index].ariaSort;
    const ascends = before ? before === "descending" : index === 0;
    for (const head of heads) head.removeAttribute("aria-sort");
    heads[index].ariaSort = ascends ? "ascending" : "descending";
    const { value } = columns[index];
    lines.sort((a, b) => (ascends ? 1 : -1) * compare(value(a.row), value(b.row)));
    body.append(...lines.map((line) => line.element));
  };
  const heads = columns.map(({ title }, index) =>
    make(
      "th",
      { scope: "col" },
      make("button", { type: "button", onclick: () => sortBy(index) }, title),
    )
  );
  if (sortedBy !== undefined) heads[sortedBy].ariaSort = "descending";
  table.replaceChildren(make("thead", {}, make("tr", {}, ...heads)), body);
}
