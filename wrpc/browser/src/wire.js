// What a transport is given and what it gives: it holds framing and nothing else.

import { onAbort } from "./wait.js";

/**
 * @import { Options, Transport } from "../wrpc.js"
 * @import { WrpcError } from "./error.js"
 * @import { Outgoing } from "./outbox.js"
 * @import { Settings } from "./settings.js"
 */

/**
 * The client's side of one connection.
 * @typedef {object} Line
 * @property {Settings} settings
 * @property {AbortSignal} signal Aborted when the connection is over, and its transport is to free all that it holds.
 * @property {(message: Message) => void} receive Takes a message, whose size the transport has checked.
 * @property {() => void} progress Tells the heartbeat that a long transfer has made progress.
 * @property {(packets: Outgoing[], error: WrpcError) => void} fail Fails the calls among these that have no answer yet.
 * @property {(packets: Outgoing[]) => void} split Has a batch that was too large for the server sent in smaller ones.
 * @property {(cause: unknown, unsent?: Outgoing[]) => void} lose Ends the connection. `unsent` did not run.
 * @property {(options: Options) => Promise<import("../wrpc.js").Client>} connect Opens another client of this server.
 */

/**
 * The transport's side.
 * @typedef {object} Wire
 * @property {(message: Message, packets: Outgoing[]) => Promise<void>} send Resolves when it can take another. Messages
 * go out in the order of the calls, even where one does not wait for the last.
 * @property {boolean} [carriesStreams]
 * @property {Record<string, string>} [headers] What gives a request the session of this connection.
 * @property {Capabilities} [capabilities] What both ends have.
 * @property {Promise<unknown>} [agreed] Resolves once those are known, if they are not from the start.
 * @property {(packet: string) => boolean} [sendDatagram] False if the packet does not fit.
 * @property {() => boolean} [takesBatches] Yes, unless it says otherwise.
 * @property {() => Promise<unknown>} [finish] Closes in good order, so that what was sent arrives.
 * @property {boolean} [lacksToken] The handshake could not carry the token.
 */

/** @typedef {string | Uint8Array<ArrayBuffer>} Message */

/** @typedef {{ f?: unknown, credit?: unknown }} Capabilities Attachments, and flow control for streams. */

/** What this client offers. */
export const CAPABILITIES = { f: 1, credit: 1 };

/** @typedef {(line: Line) => Promise<Wire>} Dial */

/**
 * A transport.
 * @typedef {object} Dialer
 * @property {Transport} name
 * @property {Dial} dial
 * @property {string} [advice] What to check if it fails where a later transport works.
 */

/** How much a transport lets wait in the browser's buffers. */
export const BUFFERED_BYTES = 256 << 10;

export const encoder = new TextEncoder();
export const utf8 = new TextDecoder();

/**
 * Reads a stream to its end, or until the signal cancels it and throws. Not every browser can iterate one.
 * @template T @param {ReadableStream<T>} stream @param {AbortSignal} [signal]
 */
export async function* chunksOf(stream, signal) {
  const reader = stream.getReader();
  const stop = onAbort(signal, () => void reader.cancel(signal?.reason).catch(() => {}));
  reader.closed.then(stop, stop);
  for (let read = await reader.read(); !read.done; read = await reader.read()) yield read.value;
  signal?.throwIfAborted();
}
