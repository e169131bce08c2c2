// Shows an overview.

import { askForNumbers, askForStanding, askToLift, askToReset, pastTense, wording } from "./dialogs.js";
import { counted, find, joined, number, show, showButtons, showRows, showToned, span } from "./dom.js";
import { plot } from "./plot.js";

/** @import { Caller, Change, Limited, Overview } from "./api.js" */

const SHOWN_LIMITED = 100;
/** How long a caller stays listed after its wait has ended. */
const LINGER_MS = 5 * 60_000;

/** @param {Overview} overview */
export function showPolicies({ policies, second }) {
  showRows(find("#policies"), "#policy", policies, ({ name }) => name, (card, policy) => {
    show(find("h3", card), policy.name);
    show(find(".summary", card), policy.summary.replace(" (shadow)", ""));
    showToned(find(".badge", card), joined(policy.change && "overridden", policy.isShadow && "shadow"), "warn");
    showButtons(card, policy.name, { Override: () => askForNumbers(policy, null, policy.change) });
    plot(card, policy.name, second);
  });
}

/** @param {Overview} overview @param {(policy: string, caller: Caller) => void} inspect */
export function showLimited({ nodes, now }, inspect) {
  /** @type {Map<string, Limited & { nodes: number }>} */
  const merged = new Map();
  const keyOf = (/** @type {Limited} */ { policy, caller }) => `${caller.id} ${policy}`;
  for (const limited of nodes.flatMap((node) => node.limited).sort((one, other) => one.at - other.at)) {
    const { count = 0, nodes = 0 } = merged.get(keyOf(limited)) ?? {};
    merged.set(keyOf(limited), { ...limited, count: count + limited.count, nodes: nodes + 1 });
  }
  const latest = [...merged.values()].filter(({ until }) => now < until + LINGER_MS).sort((one, other) => other.at - one.at);
  showRows(find("#limited"), "#row", latest.slice(0, SHOWN_LIMITED), keyOf, (row, limited) => {
    const { policy, caller, until } = limited;
    const others = [limited.user, limited.address].filter((text) => text && !caller.label.includes(text));
    const refusals = counted(limited.count, "refusal") + (limited.nodes > 1 ? ` on ${limited.nodes} nodes` : "");
    const state = limited.isShadow ? "shadow" : limited.isBanned ? "banned" : `waits ${span(until - now)}`;
    const tone = until <= now ? "plain" : limited.isShadow ? "warn" : "bad";
    showRow(row, caller.label, joined(policy, ...others, refusals, `${span(now - limited.at)} ago`));
    showToned(find(".badge", row), until <= now ? "over" : state, tone);
    showButtons(row, `${caller.label} under ${policy}`, {
      Inspect: () => inspect(policy, caller),
      Reset: () => askToReset(policy, caller),
      Ban: () => askForStanding("ban", policy, caller),
    });
  });
}

/** @param {Element} list @param {Change[]} changes @param {number} now */
export function showChanges(list, changes, now) {
  const keyOf = (/** @type {Change} */ { policy, caller, effect }) => `${caller?.id} ${typeof effect} ${policy}`;
  showRows(list, "#row", changes, keyOf, (row, change) => {
    const { policy, caller, effect, until, by, note } = change;
    const [title, scope] = [caller?.label ?? "All callers", policy ?? "every policy"];
    showRow(row, title, joined(scope, until ? `${span(until - now)} left` : "no expiry", `by ${by ?? "code"}`, note));
    showToned(find(".badge", row), wording(effect), effect === "ban" ? "bad" : effect === "exempt" ? "good" : "warn");
    showButtons(row, `${title} under ${scope}, ${wording(effect)}`, { Lift: () => askToLift(change) });
  });
}

/** @param {Overview} overview */
export function showStore({ store, nodes }) {
  const isDown = Boolean(store.error) || nodes.some((node) => !node.store.isAvailable);
  const state = isDown ? "The store is failing" : `Live · ${counted(nodes.length, "node")}`;
  showToned(find("#health"), state, isDown ? "bad" : "good");
  const shared = store.error ? "Shared" : `Shared, answers in ${store.latencyMs.toFixed(1)} ms`;
  show(find("#store"), store.isShared ? shared : "This node's memory");
  show(find("#store-problem"), store.error ? `Only this node is shown, because ${store.error}` : "");
  showRows(find("#nodes"), "#row", nodes, ({ node }) => node, (row, report) => {
    const { isAvailable, failures, keys } = report.store;
    const facts = keys === null ? counted(failures, "store failure") : `${counted(keys, "key")} in memory`;
    showRow(row, joined(report.host, report.node.slice(0, 6)), joined(report === nodes[0] && "this node", facts));
    showToned(find(".badge", row), isAvailable ? "healthy" : "cut off from the store", isAvailable ? "good" : "bad");
  });
}

/** @param {Overview} overview */
export function showLog({ log, changes, changeCount }) {
  const more = `The latest ${changes.length} of ${number(changeCount)}. Filter to find the others.`;
  show(find("#more"), changeCount > changes.length ? more : "");
  if (!log) return;
  showRows(find("#log"), "#row", log.toReversed(), ({ id }) => id, (row, { at, by, action }) => {
    const time = new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
    showRow(row, pastTense(action), joined(by, time, action.expiry && `for ${action.expiry}`, action.note));
  });
}

/** @param {HTMLElement} row @param {string} title @param {string} detail */
export function showRow(row, title, detail) {
  show(find(".title", row), title);
  show(find(".detail", row), detail);
}
