// Every action is confirmed in one dialog, which shows the fields that it needs.

import { call } from "./api.js";
import { find, joined, number, onSubmit, show } from "./dom.js";

/** @import { Action, Caller, Change, Effect, Numbers, Policy, Target, Verb } from "./api.js" */

const dialog = /** @type {HTMLDialogElement} */ (find("dialog"));
const inputs = [...dialog.querySelectorAll("input")];

/** What the open dialog is about. @type {{ target: Target, verb: (values: FormData) => Verb } | undefined} */
let pending;

/** @param {Policy} policy @param {Caller | null} caller @param {Change | null | undefined} change The one in force. */
export function askForNumbers(policy, caller, change) {
  const declared = { ...policy.numbers, ...(caller && numbersOf(policy.change?.effect)) };
  const names = [...Object.keys(declared), ...("ban" in declared ? ["ban_for"] : [])];
  /** @param {FormData} values */
  const verb = (values) => {
    /** @type {Numbers} */
    const override = {};
    for (const { name, type, value, checked } of inputs.filter(({ name }) => names.includes(name))) {
      if (type === "checkbox" ? checked === declared[name] : !values.get(name)) continue;
      override[name] = type === "checkbox" ? checked : type === "number" ? Number(value) : value.trim();
    }
    return Object.keys(override).length ? { set: { override } } : { lift: { override } };
  };
  const title = caller ? `Other numbers for ${caller.label}` : `Override ${policy.name}`;
  const quotas = policy.hasQuotas && !caller ? " A caller's own quota still comes first." : "";
  const help = `Declared as ${policy.declared}. An empty field keeps its number.${quotas}`;
  ask("Save", title, help, [...names, "expiry"], { policy: policy.name, caller }, verb);
  /** @type {Numbers} */
  const current = { shadow: declared.shadow, note: change?.note ?? "", ...numbersOf(change?.effect) };
  for (const input of inputs) {
    if (names.includes(input.name)) input.placeholder = String(declared[input.name] ?? "");
    if (input.type === "checkbox") input.checked = current[input.name] === true;
    else input.value = String(current[input.name] ?? "");
  }
  // Saving again must not make a change that expires a lasting one.
  if (change?.until) inputNamed("expiry").value = `${Math.max(1, Math.ceil((change.until - Date.now()) / 60_000))}m`;
}

/** @param {"ban" | "exempt"} effect @param {string} policy @param {Caller} caller */
export function askForStanding(effect, policy, caller) {
  const [button, outcome] = effect === "ban" ? ["Ban", "get a 403"] : ["Exempt", "are not counted"];
  const [title, help] = [`${button} ${caller.label}`, `Its calls under ${policy} ${outcome}, on every node.`];
  ask(button, title, help, ["everywhere", "expiry"], { policy, caller }, () => ({ set: effect }));
}

/** @param {string} policy @param {Caller} caller */
export function askToReset(policy, caller) {
  const help = `Forgets what it has used of ${policy}, and ends a penalty or ban that its refusals have earned.`;
  ask("Reset", `Reset ${caller.label}`, help, [], { policy, caller }, () => "reset");
}

/** @param {Change} change */
export function askToLift({ policy, caller, effect }) {
  const help = joined(caller?.label, policy ?? "every policy", wording(effect));
  ask("Lift", `Lift this ${nounOf(effect)}`, help, [], { policy, caller }, () => ({ lift: effect }));
}

/** @param {Effect} effect */
export function wording(effect) {
  if (typeof effect === "string") return effect === "ban" ? "banned" : "exempt";
  const word = (/** @type {[string, Numbers[string]]} */ [name, value]) => {
    if (typeof value === "boolean") return value ? "shadow" : "enforced";
    return `${name.replace("_", " ")} ${typeof value === "number" ? number(value) : value}`;
  };
  return Object.entries(effect.override).map(word).join(", ");
}

/** @param {Action} action */
export function pastTense({ verb, policy, caller }) {
  const whom = caller ? `${caller.label} under ${policy ?? "every policy"}` : policy;
  if (verb === "reset") return `Reset ${whom}`;
  if ("lift" in verb) return `Lifted the ${nounOf(verb.lift)} of ${whom}`;
  if (typeof verb.set === "object") return `Set ${wording(verb.set)} for ${whom}`;
  return `${verb.set === "ban" ? "Banned" : "Exempted"} ${whom}`;
}

/** @param {(action: Action) => void} done */
export function onAction(done) {
  const confirm = find("#confirm");
  find("#cancel").onclick = () => dialog.close();
  onSubmit("#action", async (values) => {
    if (!pending || confirm.ariaBusy === "true") return;
    const { target, verb } = pending;
    /** @type {Action} */
    const action = {
      verb: verb(values),
      policy: values.has("everywhere") ? null : target.policy,
      caller: target.caller,
      expiry: String(values.get("expiry")).trim().replace(/^never$/i, "") || null,
      note: String(values.get("note")),
    };
    confirm.ariaBusy = "true";
    try {
      await call("act", { action });
      dialog.close();
      done(action);
    } catch (error) {
      show(find("#action-problem"), /** @type {Error} */ (error).message);
    }
    confirm.ariaBusy = "false";
  });
}

/**
 * @param {string} button @param {string} title @param {string} help @param {string[]} fields
 * @param {Target} target @param {(values: FormData) => Verb} verb
 */
function ask(button, title, help, fields, target, verb) {
  pending = { target, verb };
  /** @type {HTMLFormElement} */ (find("#action")).reset();
  for (const { name, labels } of inputs) if (labels) labels[0].hidden = name !== "note" && !fields.includes(name);
  show(find("#action-title"), title);
  show(find("#action-help"), help);
  show(find("#action-problem"), "");
  show(find("#confirm"), button);
  find("#confirm").classList.toggle("danger", button === "Ban");
  dialog.showModal();
}

/** @param {string} name */
const inputNamed = (name) => /** @type {HTMLInputElement} */ (find(`[name=${name}]`, dialog));

/** @param {Effect | undefined} effect */
const numbersOf = (effect) => (typeof effect === "object" ? effect.override : {});

/** @param {Effect} effect */
const nounOf = (effect) => (effect === "ban" ? "ban" : effect === "exempt" ? "exemption" : "override");
