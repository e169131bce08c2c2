// Finds a caller, and shows how it stands with one policy.

import { call } from "./api.js";
import { askForNumbers, askForStanding, askToReset } from "./dialogs.js";
import { find, joined, number, onSubmit, show, showButtons, showRows, showToned, span } from "./dom.js";
import { showChanges, showRow } from "./views.js";

/** @import { Caller, Overview, Policy, Standing } from "./api.js" */

const TONES = /** @type {const} */ ({ allowed: "good", exempt: "good", limited: "bad", banned: "bad" });

const chooser = /** @type {HTMLSelectElement} */ (find("#lookup select"));

/** @type {Pick<Overview, "policies" | "now">} */
let known = { policies: [], now: 0 };
/** @type {{ policy: string, callers: Caller[] }} */
let inspected = { policy: "", callers: [] };

/** @param {Overview} overview */
export function showLookup(overview) {
  known = overview;
  const names = overview.policies.map(({ name }) => name);
  if (names.join("\n") === [...chooser.options].map(({ value }) => value).join("\n")) return;
  const chosen = chooser.value;
  chooser.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
  showFields();
}

/** Shows these callers, and moves the focus to them. @param {string} policy @param {Caller[]} callers */
export async function inspect(policy, ...callers) {
  inspected = { policy, callers };
  await inspectAgain();
  (find("#found > li") ?? find("#lookup-title")).focus();
}

/** It is not done every second, since each time is a call that the application's own limits may count. */
export async function inspectAgain() {
  const asked = inspected;
  const standingOf = async (/** @type {Caller} */ caller) => ({
    caller,
    .../** @type {Standing} */ (await call("inspect", { policy: asked.policy, caller })),
  });
  const found = await explained(Promise.all(asked.callers.map(standingOf)));
  if (asked !== inspected) return;
  const policy = known.policies.find(({ name }) => name === asked.policy);
  showRows(find("#found"), "#caller", found ?? [], ({ caller }) => `${caller.id} ${asked.policy}`, (row, standing) => {
    if (policy) showStanding(row, policy, standing.caller, standing);
  });
}

/** @param {HTMLElement} row @param {Policy} policy @param {Caller} caller @param {Standing} standing */
function showStanding(row, policy, caller, { status, isShadow, capacity, remaining, waitMs, changes }) {
  const own = changes.find(({ effect }) => typeof effect === "object");
  const isSpared = isShadow && TONES[status] === "bad";
  // Only the caller's own call can tell its quota, or the billing period in which even its own numbers are counted.
  const isUnknown = policy.hasQuotas && (!own || policy.isCalendar);
  if (isUnknown && ["allowed", "limited"].includes(status)) {
    const used = `has used at least ${number(capacity - remaining)} in the policy's window`;
    showRow(row, caller.label, joined(policy.name, used, "the application decides its quota"));
    showToned(find(".badge", row), "own quota", "plain");
  } else {
    const left = `${number(remaining)} of ${number(capacity)} left`;
    showRow(row, caller.label, joined(policy.name, left, remaining < capacity && waitMs && `more in ${span(waitMs)}`));
    showToned(find(".badge", row), isSpared ? `would be ${status}` : status, isSpared ? "warn" : TONES[status]);
  }
  Object.assign(find("meter", row), { max: capacity, value: remaining, hidden: isUnknown });
  showChanges(find(".rows", row), changes, known.now);
  showButtons(row, `${caller.label} under ${policy.name}`, {
    Numbers: () => askForNumbers(policy, caller, own),
    Exempt: () => askForStanding("exempt", policy.name, caller),
    Reset: () => askToReset(policy.name, caller, policy.hasQuotas && policy.isCalendar),
    Ban: () => askForStanding("ban", policy.name, caller),
  });
}

function showFields() {
  const fields = known.policies.find(({ name }) => name === chooser.value)?.fields ?? [];
  const labels = fields.map(({ kind, name }) => {
    const [label, input] = [document.createElement("label"), document.createElement("input")];
    // A header may be an API key, which must not stand on the screen.
    const type = { header: "password", global: "hidden", unknown: "hidden" }[kind] ?? "text";
    Object.assign(input, { name: "value", type, required: true, autocomplete: "off", autocapitalize: "none", spellcheck: false });
    label.append(`${name} `, input);
    label.hidden = type === "hidden";
    return label;
  });
  find("#fields").replaceChildren(...labels);
}

/** What `work` gives, or nothing once its failure is shown. @template T @param {Promise<T>} work */
async function explained(work) {
  try {
    const result = await work;
    show(find("#lookup-problem"), "");
    return result;
  } catch (error) {
    show(find("#lookup-problem"), /** @type {Error} */ (error).message);
  }
}

chooser.addEventListener("change", showFields);
onSubmit("#lookup", async (values) => {
  const policy = chooser.value;
  /** @type {Caller[] | undefined} */
  const callers = await explained(call("find", { policy, values: values.getAll("value") }));
  if (!callers) return;
  for (const input of find("#fields").querySelectorAll("input")) if (input.type === "password") input.value = "";
  await inspect(policy, ...callers);
});
