// Helpers for the document. Text reaches it only through `textContent` and attributes.

/**
 * @template {Element} [E=HTMLElement]
 * @param {string} selector @param {ParentNode} [within]
 */
export const find = (selector, within = document) => /** @type {E} */ (within.querySelector(selector));

/** Leaves equal text alone, so that it stays selected and is not read out again. @param {Element} place @param {string} text */
export function show(place, text) {
  if (place.textContent !== text) place.textContent = text;
}

/** @param {HTMLElement} place @param {string} text @param {"good" | "warn" | "bad" | "plain"} tone */
export function showToned(place, text, tone) {
  show(place, text);
  place.dataset.tone = tone;
}

/**
 * Makes `list` show `items`. A row that stays is neither replaced nor moved, so it keeps the focus.
 * @template T
 * @param {Element} list @param {string} template @param {T[]} items
 * @param {(item: T) => string} keyOf @param {(row: HTMLElement, item: T) => void} fill
 */
export function showRows(list, template, items, keyOf, fill) {
  const rows = /** @type {HTMLElement[]} */ ([...list.children]);
  const unused = new Map(rows.map((row) => [row.dataset.key, row]));
  /** @type {HTMLElement | undefined} */
  let previous;
  for (const item of items) {
    const key = keyOf(item);
    let row = unused.get(key);
    if (!row) {
      row = find("li", document.importNode(/** @type {HTMLTemplateElement} */ (find(template)).content, true));
      row.dataset.key = key;
      if (previous) previous.after(row);
      else list.prepend(row);
    }
    unused.delete(key);
    fill(row, item);
    previous = row;
  }
  for (const row of unused.values()) {
    if (row.contains(document.activeElement)) list.closest("section")?.querySelector("h2")?.focus();
    row.remove();
  }
}

/** Gives a row its buttons. @param {HTMLElement} row @param {string} about @param {Record<string, () => void>} actions */
export function showButtons(row, about, actions) {
  const place = /** @type {Element} */ ([...row.querySelectorAll(".buttons")].at(-1));
  Object.entries(actions).forEach(([text, action], index) => {
    const button = place.querySelectorAll("button")[index] ?? place.appendChild(document.createElement("button"));
    show(button, text);
    button.ariaLabel = `${text}: ${about}`;
    button.onclick = action;
  });
}

/** @param {string} selector @param {(values: FormData) => unknown} submit */
export function onSubmit(selector, submit) {
  const form = /** @type {HTMLFormElement} */ (find(selector));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    submit(new FormData(form));
  });
}

/** @param {number} count */
export const number = (count) => count.toLocaleString("en");

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** A length of time in its largest unit. @param {number} ms */
export function span(ms) {
  const seconds = Math.max(0, Math.round(ms / 1000));
  if (seconds < 90) return `${seconds} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  return seconds < 36 * 3600 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

/** @param {unknown[]} parts Those that are not text are left out. */
export const joined = (...parts) => parts.filter((part) => part && typeof part === "string").join(" · ");
