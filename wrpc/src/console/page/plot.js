// The last minute of each policy's decisions, summed over the nodes.

import { find, number, show } from "./dom.js";

/** @import { Overview } from "./api.js" */

const SECONDS = 60;
const SERIES = ["allowed", "refused", "would be refused"];

/** Each node's counts, by second. @type {Map<number, Map<string, Record<string, number[]>>>} */
const history = new Map();

/** @param {Overview} overview */
export function remember({ nodes, second: now }) {
  for (const { node, seconds } of nodes) {
    for (const [second, counts] of seconds) history.set(second, (history.get(second) ?? new Map()).set(node, counts));
  }
  for (const second of history.keys()) if (second < now - SECONDS) history.delete(second);
}

/** Draws a stacked bar for each second before `now`. @param {HTMLElement} card @param {string} policy @param {number} now */
export function plot(card, policy, now) {
  const bars = Array.from({ length: SECONDS }, (_, index) => {
    const nodes = [...(history.get(now - SECONDS + index)?.values() ?? [])];
    return SERIES.map((_, series) => sum(nodes.map((counts) => counts[policy]?.[series] ?? 0)));
  });
  const peak = Math.max(...bars.map(sum));
  const scale = 40 / Math.max(peak, 4);
  const totals = SERIES.map((_, series) => sum(bars.map((bar) => bar[series])));
  const texts = totals.map((total, series) => (total || series === 0 ? `${number(total)} ${SERIES[series]}` : ""));
  card.querySelectorAll("path").forEach((path, series) => {
    const rectangle = (/** @type {number[]} */ bar, /** @type {number} */ x) =>
      bar[series] ? `M${x + 0.1} ${40 - scale * sum(bar.slice(0, series))}h.8v${-scale * bar[series]}h-.8z` : "";
    path.setAttribute("d", bars.map(rectangle).join(""));
    show(find(".totals", card).children[series], texts[series]);
  });
  // Nodes count only while a console is open, so at first there is less than a minute to show.
  const counted = now - Math.min(now, ...history.keys());
  const span = counted < SECONDS ? `last ${counted} s` : "last minute";
  show(find(".peak", card), peak ? `${span}, peak ${number(peak)}/s` : span);
  find("svg", card).ariaLabel = `In the ${span}: ${texts.filter(Boolean).join(", ")}`;
}

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
