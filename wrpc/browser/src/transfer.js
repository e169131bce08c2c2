// Calls that upload or download: as binary streams where the transport has them, and otherwise as HTTP requests.

import { asText, decodePackets, encodePacket } from "./attachments.js";
import { WrpcError, disconnected, timedOut, unreachable } from "./error.js";
import { answersIn, keepSession, prepareRequest } from "./http.js";
import { errorIn } from "./json.js";
import { after, onAbort, unlessAborted } from "./wait.js";
import { chunksOf } from "./wire.js";

/**
 * @import { CallOptions, Download } from "../wrpc.js"
 * @import { Connection } from "./connection.js"
 * @import { Outgoing } from "./outbox.js"
 * @import { Transfer } from "./streams.js"
 */

/** @typedef {Blob | ReadableStream<Uint8Array>} Source */
/** @typedef {(direction: "upload" | "download", total: number | undefined) => (loaded: number) => void} Reporter */

/**
 * One attempt at such a call.
 * @typedef {object} Attempt
 * @property {string} method
 * @property {Record<string, unknown>} args
 * @property {string | undefined} key The argument that is the upload.
 * @property {CallOptions} options
 * @property {AbortSignal} signal
 * @property {Reporter} report
 */

/** @typedef {(packet: Outgoing, timeout: number, signal: AbortSignal) => Promise<unknown>} Send */

/** The key of the argument that is a file, if there is one. @param {any} args */
export function uploadIn(args) {
  if (typeof args !== "object" || args === null) return undefined;
  for (const key in args) if (args[key] instanceof Blob || args[key] instanceof ReadableStream) return key;
  return undefined;
}

/**
 * @param {string} method @param {any} args @param {CallOptions} options @param {AbortSignal} closed @returns {Attempt}
 */
export function attemptOf(method, args, options, closed) {
  const signal = options.signal ? AbortSignal.any([options.signal, closed]) : closed;
  /** @type {Reporter} */
  const report = (direction, total) => (loaded) => options.onProgress?.({ direction, loaded, total });
  return { method, args: { ...args }, key: uploadIn(args), options, signal, report };
}

/** A result that is a stream of bytes, before anyone reads it. */
export class Incoming {
  /** @param {Transfer} transfer @param {Headers} [headers] */
  constructor(transfer, headers = new Headers()) {
    this.transfer = transfer;
    this.headers = headers;
  }

  discard() {
    this.transfer.body.cancel().catch(() => {});
  }

  /** @param {AbortSignal} signal @param {Reporter} report @returns {Download} */
  open(signal, report) {
    const { body, name, size, contentType } = this.transfer;
    const [chunks, progress, cancelled] = [body.getReader(), report("download", size), new AbortController()];
    let loaded = 0;
    /** @type {UnderlyingDefaultSource<Uint8Array>} */
    const source = {
      start(controller) {
        const stop = onAbort(signal, () => (controller.error(signal.reason), cancelled.abort()));
        onAbort(cancelled.signal, () => void chunks.cancel().catch(() => {}));
        chunks.closed.then(stop, stop);
      },
      async pull(controller) {
        const { value } = await chunks.read().catch((cause) => Promise.reject(brokenOff(cause)));
        if (!value) return controller.close();
        controller.enqueue(value);
        progress((loaded += value.length));
      },
      cancel: () => cancelled.abort(),
    };
    if (contentType) this.headers.set("content-type", contentType.replaceAll(/[^ -~]/g, ""));
    // It reads one chunk ahead, because Chromium buffers a whole response until its first read.
    const response = new Response(new ReadableStream(source), { headers: this.headers });
    return Object.assign(response, { name, size });
  }
}

/** @param {unknown} cause */
const brokenOff = (cause) => (cause instanceof WrpcError ? cause : disconnected(unreachable(cause)));

/**
 * Makes the call, and gives its result, in which a download is still `Incoming`.
 * @param {Connection} connection @param {Send} send @param {Attempt} attempt @param {boolean} isEarly
 */
export async function transfer(connection, send, attempt, isEarly) {
  const { options, signal } = attempt;
  const late = new AbortController();
  const limited = AbortSignal.any([signal, late.signal]);
  // A transfer takes as long as it takes, so unless it has a timeout of its own, only this wait has one.
  const stopTimer = after(options.timeout ?? connection.settings.timeout, () => late.abort(timedOut()));
  try {
    // Only the answer to a request that stands alone can change the cookie.
    if (!isEarly && !options.cookie) await unlessAborted(limited, connection.past("connecting", "reconnecting"));
    const streams = options.cookie ? undefined : connection.inbox.streams;
    if (streams) await unlessAborted(limited, streams.agreed());
    const isPlainCall = options.cookie && attempt.key === undefined;
    if (options.timeout === undefined && !isPlainCall) stopTimer();
    connection.require();

    let source = attempt.key === undefined ? undefined : /** @type {Source} */ (attempt.args[attempt.key]);
    // A browser streams a request only over HTTP/2 and later. It can keep a large `Blob` on disk instead.
    if (source instanceof ReadableStream && !streams?.hasCredit) source = await collectStream(source, limited);
    if (streams) {
      const call = () => overStreams(connection, send, { ...attempt, signal: limited }, source);
      return await (source ? unlessAborted(limited, streams.inTurn(call)) : call());
    }
    return await overHttp(connection, { ...attempt, signal: limited }, /** @type {Blob | undefined} */ (source));
  } finally {
    stopTimer();
  }
}

/** @param {ReadableStream<Uint8Array>} stream @param {AbortSignal} signal */
async function collectStream(stream, signal) {
  const parts = [];
  for await (const bytes of chunksOf(stream, signal)) parts.push(new Blob([/** @type {BufferSource} */ (bytes)]));
  return new Blob(parts);
}

/** @param {Source} source */
function describeSource(source) {
  if (source instanceof ReadableStream) return {};
  return {
    name: source instanceof File ? source.name : undefined,
    size: source.size,
    contentType: source.type || undefined,
  };
}

/**
 * @param {Connection} connection @param {Send} send
 * @param {Attempt} attempt @param {Source | undefined} source
 */
async function overStreams({ outbox, inbox }, send, { method, args, key, options, signal, report }, source) {
  const id = outbox.nextId();
  // The dot keeps a parameter that is no upload from reading this as base64.
  const streamId = `upload.${id}`;
  const call = {
    type: "call",
    id,
    method,
    args: key === undefined ? args : { ...args, [key]: streamId },
    meta: options.meta,
  };
  const failed = new AbortController();
  const ended = AbortSignal.any([signal, failed.signal]);
  /** @type {Outgoing} */
  const packet = { kind: "call", id, ...outbox.prepare(call) };
  if (source) {
    // A stream belongs to one connection, so it begins only as its call goes out.
    packet.onSend = () => {
      if (!inbox.streams) return failed.abort(disconnected());
      const upload = { ...describeSource(source), body: source instanceof Blob ? source.stream() : source };
      inbox.streams.send(streamId, upload, ended, report("upload", upload.size)).catch((error) => {
        // A 499 says only that the server reads no more. The call's own answer says why.
        if (!(error instanceof WrpcError && error.code === 499)) failed.abort(error);
      });
    };
  }
  signal.throwIfAborted();
  return send(packet, Infinity, ended).catch((error) => (failed.abort(error), Promise.reject(error)));
}

/** @param {Connection} connection @param {Attempt} attempt @param {Blob | undefined} file */
async function overHttp(connection, { method, args, key, options, signal, report }, file) {
  const { settings } = connection;
  const json = asText(encodePacket(key === undefined ? args : { ...args, [key]: undefined }));
  const { name, contentType = "application/octet-stream" } = file ? describeSource(file) : {};
  const fileName =
    name && encodeURIComponent(name).replaceAll(/['()*]/g, (sign) => `%${sign.charCodeAt(0).toString(16)}`);
  const described = file && {
    "content-type": contentType,
    "content-disposition": fileName ? `attachment; filename*=UTF-8''${fileName}` : "attachment",
    "wrpc-args": encodeURIComponent(json),
  };
  // This has the path taken as the name of a procedure, even where a declared route matches it.
  const headers = { "wrpc-call": "1", ...(!options.cookie && connection.headers), ...described };
  const meta = options.meta ? { ...settings.meta, ...options.meta } : settings.meta;
  const path = `/${method.split("/").map(encodeURIComponent).join("/")}`;
  const [url, init] = prepareRequest({ ...settings, meta }, { path, headers, body: file ?? json, signal });
  // `XMLHttpRequest` cannot leave out the cookie of the page's own origin.
  const isWatched =
    file && options.onProgress && globalThis.XMLHttpRequest && !(init.credentials === "omit" && url.origin === origin);
  try {
    const response = await (isWatched ? fetchWatched(url, init, file, report("upload", file.size)) : fetch(url, init));
    keepSession(response, settings);
    const disposition = response.headers.get("content-disposition");
    if (response.ok && response.body && disposition !== null) {
      const length = response.headers.has("content-encoding") ? null : response.headers.get("content-length");
      const size = length === null ? undefined : Number(length);
      return new Incoming({ body: response.body, name: fileNameIn(disposition), size }, new Headers(response.headers));
    }
    // A handler may answer with a status that has no body.
    if (response.ok && !response.body) return undefined;
    const [callback] = decodePackets(await answersIn(response, settings, 1));
    const error = errorIn(callback);
    if (error) throw error;
    return callback.result;
  } catch (cause) {
    throw signal.aborted ? signal.reason : brokenOff(cause);
  }
}

/**
 * Like `fetch`, which tells nothing of an upload's progress.
 * @param {URL} url @param {RequestInit & { headers: Headers }} init @param {Blob} body
 * @param {(loaded: number) => void} progress @returns {Promise<Response>}
 */
async function fetchWatched(url, { headers, credentials, signal }, body, progress) {
  signal?.throwIfAborted();
  const xhr = Object.assign(new XMLHttpRequest(), { responseType: "blob", withCredentials: credentials === "include" });
  xhr.open("POST", url);
  for (const [name, value] of headers) xhr.setRequestHeader(name, value);
  xhr.upload.onprogress = ({ loaded }) => progress(loaded);
  xhr.send(body);
  const stop = onAbort(signal ?? undefined, () => xhr.abort());
  await new Promise((resolve) => (xhr.onloadend = resolve)).finally(stop);
  if (xhr.status === 0 || xhr.responseURL !== url.href) throw new TypeError("the request failed");
  const fields = Array.from(xhr.getAllResponseHeaders().matchAll(/([^:\s]+): (.*)/g), (field) => field.slice(1));
  const hasBody = ![204, 205, 304].includes(xhr.status);
  return new Response(hasBody ? xhr.response : null, { status: xhr.status, headers: Object.fromEntries(fields) });
}

/** The name in a `Content-Disposition` as the server writes it. @param {string} disposition */
function fileNameIn(disposition) {
  const [, plain, encoded] = /^\w+(?:; filename="([^"]*)")?(?:; filename\*=UTF-8''([^;]*))?/.exec(disposition) ?? [];
  return encoded === undefined ? plain : decodeURIComponent(encoded);
}
