// Calls as requests that stand alone.

import { joinBytes } from "./attachments.js";
import { decodeError, disconnected, failure, misconfigured, unreachable } from "./error.js";
import { inexactIn, parseJson, writeJson } from "./json.js";
import { MessageBuffer, overLimit } from "./size.js";
import { onAbort } from "./wait.js";
import { chunksOf, encoder, utf8 } from "./wire.js";

/**
 * @import { Outgoing } from "./outbox.js"
 * @import { Settings } from "./settings.js"
 * @import { Dial, Message } from "./wire.js"
 */

/** Up to this many requests carry one call each, since a batch is answered only when its slowest call is. */
const UNBATCHED = 6;
const ATTACHMENTS_TYPE = "application/octet-stream";

/**
 * A POST to the base URL, unless `init` says otherwise.
 * @param {Settings} settings @param {RequestInit & { path?: string, headers?: Record<string, string> }} init
 */
export async function request(settings, init) {
  return keepSession(await fetch(...prepareRequest(settings, init)), settings);
}

/**
 * Outside a browser nothing keeps cookies, so a session that an answer starts or ends changes the client's token. A
 * browser shows no `Set-Cookie` to a script.
 * @param {Response} response @param {Settings} settings
 */
export function keepSession(response, settings) {
  if (settings.credentials === "omit") return response;
  const start = `${response.headers.get("wrpc-cookie") ?? "token"}=`;
  const cookie = response.headers.getSetCookie?.().findLast((line) => line.startsWith(start));
  if (cookie) settings.token = cookie.slice(start.length).split(";")[0] || undefined;
  return response;
}

/**
 * The arguments for `fetch`.
 * @param {Settings} settings @param {RequestInit & { path?: string, headers?: Record<string, string> }} init
 * @returns {[URL, RequestInit & { headers: Headers }]}
 */
export function prepareRequest(settings, { path, headers: own, ...init }) {
  const { token, meta, credentials } = settings;
  const url = new URL(settings.url);
  if (path) url.pathname = url.pathname.replace(/\/?$/, () => path);
  let headers;
  try {
    headers = new Headers({ ...settings.headers, ...own });
    if (token) headers.set("authorization", `Bearer ${token}`);
  } catch {
    throw misconfigured("a header or the token holds what no header can");
  }
  if (meta) headers.set("x-wrpc-meta", encodeURIComponent(writeJson(meta)));
  if (typeof init.body === "string") headers.set("content-type", "application/json");
  // A redirect would hand the headers to another site.
  return [url, { method: "POST", cache: "no-store", redirect: "error", credentials, headers, ...init }];
}

/** @param {Response} response @param {number} most */
async function bytesOf(response, most) {
  const parts = [];
  let size = 0;
  for await (const chunk of response.body ? chunksOf(response.body) : []) {
    if ((size += chunk.length) > most) throw overLimit(most);
    parts.push(chunk);
  }
  return joinBytes(parts);
}

/**
 * Reads the answers to a batch, and applies the limit to each one as it arrives.
 * @param {ReadableStream<Uint8Array>} body @param {number} maxBytes @param {number} calls
 */
async function batchOf(body, maxBytes, calls) {
  const [QUOTE, BACKSLASH, OPEN, CLOSE] = encoder.encode('"\\{}');
  const answer = new MessageBuffer(maxBytes);
  const answers = [];
  let [depth, inString, isEscaped] = [0, false, false];
  for await (const chunk of chunksOf(body)) {
    let start = 0;
    for (let at = 0; at < chunk.length; at++) {
      const byte = chunk[at];
      if (isEscaped || byte === BACKSLASH) isEscaped = !isEscaped;
      else if (byte === QUOTE) inString = !inString;
      else if (inString) continue;
      else if (byte === OPEN && depth++ === 0) start = at;
      else if (byte === CLOSE && --depth === 0) {
        if (answers.length === calls) throw unreachable("it sent more answers than there were calls");
        answer.append(chunk.subarray(start, at + 1));
        answers.push(answer.take());
      }
    }
    if (depth > 0) answer.append(chunk.subarray(start));
  }
  return `[${answers}]`;
}

/** @param {any} body A callback, a batch that was refused whole, or a bare error. */
const errorOfBody = (body) => inexactIn(body) ?? decodeError((body[0] ?? body).error ?? body);

/** The error in an answer, which may be a proxy's. @param {Response} response @param {Settings} settings */
export async function refusalIn(response, settings) {
  if (response.headers.has("wrpc-version") && !response.ok) {
    return errorOfBody(parseJson(utf8.decode(await bytesOf(response, settings.maxMessageBytes))));
  }
  await response.body?.cancel();
  const code = response.status >= 400 ? response.status : 502;
  const error = failure(code, "unexpected_answer", `The answer, a ${response.status}, is not that of a wRPC server`);
  const seconds = Number(response.headers.get("retry-after"));
  if (code === 429 && seconds > 0) error.details.retryAfterMs = seconds * 1000;
  return error;
}

/** Sends a packet, and gives its answer. @param {Settings} settings @param {string} body @param {AbortSignal} signal */
export async function exchange(settings, body, signal) {
  return String(await answersIn(await request(settings, { body, signal }), settings, 1));
}

/** Each may be as large as a message. @param {Response} response @param {Settings} settings @param {number} count */
export async function answersIn(response, settings, count) {
  if (!response.headers.has("wrpc-version")) throw await refusalIn(response, settings);
  if (count > 1 && response.ok && response.body) return batchOf(response.body, settings.maxMessageBytes, count);
  const bytes = await bytesOf(response, settings.maxMessageBytes);
  if (response.headers.get("content-type") === ATTACHMENTS_TYPE) return bytes;
  const text = utf8.decode(bytes);
  if (response.ok) return text;
  // A handler that succeeds may set any status, so only the body tells whether the call failed.
  const body = parseJson(text);
  if (body.type === "callback" && !body.error) return text;
  throw errorOfBody(body);
}

export const http = /** @type {const} */ ({ name: "http", dial: dialHttp });

/** @type {Dial} */
async function dialHttp(line) {
  const pong = await request(line.settings, { body: '{"type":"ping"}', signal: line.signal });
  await answersIn(pong, line.settings, 1);
  const capabilities = { f: pong.headers.get("wrpc-version") === "2" };
  let underWay = 0;

  /** @param {Message} message @param {Outgoing[]} calls */
  async function carry(message, calls) {
    const abandoned = new AbortController();
    const stop = onAbort(line.signal, () => abandoned.abort());
    let waiting = calls.length;
    for (const call of calls) call.abandon = () => void (--waiting || abandoned.abort());
    underWay++;
    try {
      const hasAttachments = typeof message !== "string";
      // Only text lets the size limit apply to each answer of a batch.
      const headers = {
        ...(calls.length === 1 && { accept: ATTACHMENTS_TYPE }),
        ...(hasAttachments && { "content-type": ATTACHMENTS_TYPE }),
      };
      const response = await request(line.settings, { body: message, headers, signal: abandoned.signal });
      // A server of revision 1, as during a rolling deploy, has not understood the call and so has not run it.
      const isTooNew = hasAttachments && response.headers.get("wrpc-version") === "1";
      if (isTooNew) capabilities.f = false;
      if (isTooNew || (response.status === 413 && calls.length > 1)) line.split(calls);
      else line.receive(await answersIn(response, line.settings, calls.length));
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

  return {
    capabilities,
    send: async (message, calls) => void carry(message, calls),
    takesBatches: () => underWay >= UNBATCHED,
  };
}
