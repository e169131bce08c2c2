// Calls as requests that stand alone.

import { decodeError, disconnected, failure, misconfigured, tooLarge, unreachable } from "./error.js";
import { onAbort } from "./wait.js";
import { chunksOf } from "./wire.js";

/**
 * @import { Outgoing } from "./outbox.js"
 * @import { Settings } from "./settings.js"
 * @import { Dial } from "./wire.js"
 */

/** Up to this many requests carry one call each, since a batch is answered only when its slowest call is. */
const UNBATCHED = 6;

/**
 * A POST to the base URL, unless `init` says otherwise.
 * @param {Settings} settings @param {RequestInit & { path?: string, headers?: Record<string, string> }} init
 */
export async function request(settings, { path, headers: own, ...init }) {
  const { token, meta, credentials } = settings;
  const url = new URL(settings.url);
  if (path) url.pathname = url.pathname.replace(/\/?$/, path);
  let headers;
  try {
    headers = new Headers({ ...settings.headers, ...own });
    if (token) headers.set("authorization", `Bearer ${token}`);
  } catch {
    throw misconfigured("a header or the token holds what no header can");
  }
  if (meta) headers.set("x-wrpc-meta", encodeURIComponent(JSON.stringify(meta)));
  if (init.body) headers.set("content-type", "application/json");
  // A redirect would hand the headers to another site.
  return fetch(url, { method: "POST", cache: "no-store", redirect: "error", credentials, headers, ...init });
}

/** @param {Response} response @param {number} most */
async function textOf(response, most) {
  const decoder = new TextDecoder();
  let [text, size] = ["", 0];
  for await (const chunk of response.body ? chunksOf(response.body) : []) {
    if ((size += chunk.length) > most) throw tooLarge(most);
    text += decoder.decode(chunk, { stream: true });
  }
  return text;
}

/** The error in an answer, which may be a proxy's. @param {Response} response @param {Settings} settings */
export async function refusalIn(response, settings) {
  if (response.headers.has("wrpc-version") && !response.ok) {
    const body = JSON.parse(await textOf(response, settings.maxMessageBytes));
    return decodeError(body.error ?? body);
  }
  await response.body?.cancel();
  const code = response.status >= 400 ? response.status : 502;
  const error = failure(code, "unexpected_answer", `The answer, a ${response.status}, is not that of a wRPC server`);
  const seconds = Number(response.headers.get("retry-after"));
  if (code === 429 && seconds > 0) error.details.retryAfterMs = seconds * 1000;
  return error;
}

/**
 * Sends a packet or a batch. What comes back holds the answers.
 * @param {Settings} settings @param {string} body @param {AbortSignal} signal
 */
export async function exchange(settings, body, signal) {
  const response = await request(settings, { body, signal });
  if (!response.ok || !response.headers.has("wrpc-version")) throw await refusalIn(response, settings);
  return textOf(response, settings.maxMessageBytes);
}

/** @type {Dial} */
export async function dialHttp(line) {
  await exchange(line.settings, '{"type":"ping"}', line.signal);
  let underWay = 0;

  /** @param {string} message @param {Outgoing[]} calls */
  async function carry(message, calls) {
    const abandoned = new AbortController();
    const stop = onAbort(line.signal, () => abandoned.abort());
    let waiting = calls.length;
    for (const call of calls) call.abandon = () => void (--waiting || abandoned.abort());
    underWay++;
    try {
      line.receive(await exchange(line.settings, message, abandoned.signal));
    } catch (cause) {
      if (abandoned.signal.aborted) return;
      const error = unreachable(cause);
      line.fail(calls, error === cause ? error : disconnected(error));
      if (error !== cause && underWay === 1) line.lose(error);
    } finally {
      underWay--;
      stop();
      abandoned.abort();
    }
  }

  return { send: async (message, calls) => void carry(message, calls), takesBatches: () => underWay >= UNBATCHED };
}
