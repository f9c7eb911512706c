// Writing to the page. Text only ever goes in as text.

export const $ = (selector, root = document) => root.querySelector(selector);

// Leaves an unchanged node alone, so that a selection in it survives.
export function put(node, text, tone) {
  if (node.textContent !== text) node.textContent = text;
  if (tone !== undefined) node.dataset.tone = tone;
}

// Makes `list` hold one row for each item. Rows are kept by key, so that focus and clicks survive.
export function syncRows(list, items, keyOf, create, fill) {
  const keys = items.map((item, index) => String(keyOf(item, index)));
  const wanted = new Set(keys);
  const rows = new Map([...list.children].map((row) => [row.dataset.key, row]));
  for (const [key, row] of rows) if (!wanted.has(key)) row.remove();
  items.forEach((item, index) => {
    const row = rows.get(keys[index]) ?? create();
    row.dataset.key = keys[index];
    if (list.children[index] !== row) list.insertBefore(row, list.children[index] ?? null);
    fill(row, item);
  });
}

export const template = (id) => () => $(id).content.firstElementChild.cloneNode(true);

// As the daemon's messages spell sizes.
export function size(bytes) {
  if (bytes === null) return "unknown";
  for (const [unit, power, digits] of [["GiB", 30, 2], ["MiB", 20, 1], ["KiB", 10, 1]]) {
    if (Math.abs(bytes) >= 2 ** power) return `${(bytes / 2 ** power).toFixed(digits)}\u00a0${unit}`;
  }
  return `${bytes}\u00a0B`;
}

export function span(seconds) {
  for (const [unit, length] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * length) return `${Math.round(seconds / length)}\u00a0${unit}`;
  }
  return `${Math.round(seconds)}\u00a0s`;
}

export const count = (number) => number.toLocaleString("en");
export const join = (...parts) => parts.filter(Boolean).join("\u00a0· ");
