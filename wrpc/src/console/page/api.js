// The unit `console`, which is served under the page's own path.

/**
 * @typedef {{ id: string, label: string }} Caller
 * @typedef {Record<string, string | number | boolean>} Numbers
 * @typedef {"ban" | "exempt" | { override: Numbers }} Effect
 * @typedef {{ policy: string | null, caller: Caller | null }} Target
 * @typedef {Target & { effect: Effect, at: number, until: number | null, by: string | null, note: string }} Change
 * @typedef {"reset" | { set: Effect } | { lift: Effect }} Verb
 * @typedef {Target & { verb: Verb, expiry: string | null, note: string }} Action
 * @typedef {{ name: string, summary: string, declared: string, isShadow: boolean, hasQuotas: boolean,
 *   numbers: Numbers, fields: { kind: string, name: string }[], change: Change | null }} Policy
 * @typedef {{ policy: string, caller: Caller, address: string | null, user: string | null, isBanned: boolean,
 *   isShadow: boolean, count: number, at: number, until: number }} Limited
 * @typedef {{ node: string, host: string | null, store: { isAvailable: boolean, failures: number, keys: number | null },
 *   seconds: [number, Record<string, number[]>][], limited: Limited[] }} Report
 * @typedef {{ now: number, second: number, store: { isShared: boolean, latencyMs: number, error: string | null },
 *   nodes: Report[], policies: Policy[], changes: Change[], changeCount: number,
 *   log: { id: string, at: number, by: string | null, action: Action }[] | null }} Overview
 * @typedef {{ status: "allowed" | "limited" | "banned" | "exempt", isShadow: boolean, capacity: number,
 *   remaining: number, waitMs: number, changes: Change[] }} Standing
 */

const SILENCE_MS = 10_000;

export const credentials = { token: "" };

export class Refusal extends Error {
  /** @param {{ code: number, message: string, details?: { issues?: { message: string }[] } }} error */
  constructor({ code, message, details }) {
    super(details?.issues?.[0]?.message ?? message);
    this.code = code;
  }
}

/** @param {string} method @param {object} args @param {AbortSignal} signal */
async function post(method, args, signal) {
  const headers = new Headers({ "content-type": "application/json" });
  if (credentials.token) headers.set("authorization", `Bearer ${credentials.token}`);
  const url = `${location.origin}${location.pathname.replace(/\/+$/, "")}/${method}`;
  const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(args), signal });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({ code: response.status, message: `Status ${response.status}` }));
  throw new Refusal(body.error ?? body);
}

/** @param {string} method @param {object} args @returns {Promise<any>} */
export const call = async (method, args) =>
  (await (await post(method, args, AbortSignal.timeout(SILENCE_MS))).json()).result;

/**
 * Hands over each overview, until the stream ends, fails or falls silent.
 * @param {string} search @param {AbortController} stop @param {(overview: Overview) => void} receive
 */
export async function watch(search, stop, receive) {
  const giveUpSoon = () => setTimeout(() => stop.abort(new Error("No answer")), SILENCE_MS);
  let silence = giveUpSoon();
  try {
    const { body } = await post("watch", { search }, stop.signal);
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk; (chunk = (await reader?.read())?.value) !== undefined; ) {
      const events = (rest + chunk).split("\n\n");
      rest = events.pop() ?? "";
      for (const lines of events.map((event) => event.split("\n"))) {
        const data = JSON.parse(lines.find((line) => line.startsWith("data:"))?.slice(5) ?? "null");
        if (lines.includes("event: error")) throw new Refusal(data);
        if (data) receive(data);
      }
      clearTimeout(silence);
      silence = giveUpSoon();
    }
  } finally {
    clearTimeout(silence);
    stop.abort();
  }
}
