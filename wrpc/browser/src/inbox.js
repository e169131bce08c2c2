// Hands the server's packets to whatever waits for them.

import { decodePackets } from "./attachments.js";
import { WrpcError, failure, reportUncaught } from "./error.js";
import { errorIn, writeJson } from "./json.js";
import { Incoming } from "./transfer.js";

/**
 * @import { Outbox, Outgoing } from "./outbox.js"
 * @import { Streams } from "./streams.js"
 * @import { Message } from "./wire.js"
 */

/**
 * A subscription that is open, or is to be opened on the next connection.
 * @typedef {object} Feed
 * @property {() => void} resume
 * @property {(data: unknown, eventId: string | undefined, size: number) => void} value
 * @property {(eventId: string) => void} position Says where its values begin.
 * @property {(error: WrpcError | undefined) => void} end
 * @property {(error: WrpcError) => void} fail Says that a value cannot be read.
 * @property {(cause: WrpcError, unsent: Outgoing[]) => void} lose Says that the connection has ended.
 */

/** How many asks are being answered at once. More get a 503. */
const MAX_ASKS = 256;

/** @template T */
export class Listeners {
  /** @type {Set<{ listener: (value: T) => void }>} */
  #entries = new Set();

  /** Returns what removes it. @param {(value: T) => void} listener */
  add(listener) {
    const entry = { listener };
    this.#entries.add(entry);
    return () => void this.#entries.delete(entry);
  }

  /** One that throws is reported like an uncaught error, and stops no other. @param {T} value */
  tell(value) {
    for (const entry of Array.from(this.#entries)) {
      try {
        if (this.#entries.has(entry)) entry.listener(value);
      } catch (error) {
        reportUncaught(error);
      }
    }
  }
}

export class Inbox {
  /** @type {Map<unknown, Feed>} */
  feeds = new Map();
  /** @type {Map<string, Listeners<any>>} */
  listeners = new Map();
  /** @type {Map<string, (data: any) => unknown>} */
  responders = new Map();
  /** Those of the latest connection, if it carries any. @type {Streams | undefined} */
  streams;
  /** Whether a pong has arrived since the heartbeat cleared this. */
  gotPong = false;
  #asks = 0;
  #outbox;

  /** @param {Outbox} outbox */
  constructor(outbox) {
    this.#outbox = outbox;
  }

  /**
   * Returns an error that is about the connection, and not about one packet.
   * @param {Message} message @param {AbortSignal} signal Aborted when that connection is over.
   */
  receive(message, signal) {
    if (typeof message !== "string" && message[0] !== 0) return void this.streams?.chunk(message);
    const packets = decodePackets(message);
    let complaint;
    for (const packet of packets) {
      const { type, id } = packet;
      const error = errorIn(packet);
      if (type === "callback" && id === "") complaint = error;
      else if (type === "callback") this.#callback(id, error, packet.result);
      else if (type === "stream") this.streams?.control(packet, error);
      else if (type === "data" && error) this.feeds.get(id)?.fail(error);
      else if (type === "data") this.feeds.get(id)?.value(packet.data, packet.eventId, message.length / packets.length);
      else if (type === "position") this.feeds.get(id)?.position(packet.eventId);
      else if (type === "end") this.feeds.get(id)?.end(error);
      else if (type === "event" && id !== undefined) void this.#answer(packet, error, signal);
      else if (type === "event" && error && this.listeners.has(packet.name)) reportUncaught(error);
      else if (type === "event") this.listeners.get(packet.name)?.tell(packet.data);
      else if (type === "ping") this.#outbox.pushChore('{"type":"pong"}');
      else if (type === "pong") this.gotPong = true;
    }
    return complaint;
  }

  /** @param {unknown} id @param {WrpcError | undefined} error @param {unknown} result */
  #callback(id, error, result) {
    if (error) this.streams?.refused(id, error);
    const claimed = this.streams?.claim(result);
    const download = claimed && new Incoming(claimed);
    if (!this.#outbox.answer(id, error, download ?? result)) download?.discard();
  }

  /**
   * @param {{ id: string, name: string, data: unknown }} ask
   * @param {WrpcError | undefined} unreadable @param {AbortSignal} signal
   */
  async #answer({ id, name, data }, unreadable, signal) {
    const respond = this.responders.get(name);
    let text, blobs;
    try {
      if (++this.#asks > MAX_ASKS) throw failure(503, "overloaded", "The client has too many asks to answer");
      if (!respond) throw failure(501, "not_implemented", "The client does not answer this");
      if (unreadable) throw unreadable;
      ({ text, blobs } = this.#outbox.prepare({ type: "callback", id, result: await respond(data) }));
    } catch (error) {
      if (!(error instanceof WrpcError)) reportUncaught(error);
      const { code, message, details } =
        error instanceof WrpcError ? error : new WrpcError(500, "The responder failed");
      text = writeJson({ type: "callback", id, error: { code, message, details } });
    } finally {
      this.#asks--;
    }
    // On a later connection the id may be that of another ask.
    if (!signal.aborted) this.#outbox.pushChore(text, blobs);
  }
}
