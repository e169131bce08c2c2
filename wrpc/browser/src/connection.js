// Keeps a client connected.

import { WrpcError, disconnected, failure, isFinal, needsConnection, unreachable } from "./error.js";
import { Inbox, Listeners } from "./inbox.js";
import { Outbox } from "./outbox.js";
import { Streams } from "./streams.js";
import { after, backoff, onAbort, sleep, unlessAborted } from "./wait.js";

/**
 * @import { State, Transport } from "../wrpc.js"
 * @import { Settings } from "./settings.js"
 * @import { Line, Wire } from "./wire.js"
 */

/**
 * What a connection needs of the code above it.
 * @typedef {object} Owner
 * @property {Line["connect"]} connect
 * @property {(wire: Wire) => Promise<unknown>} greet Signs in on a new connection.
 */

/** @typedef {{ line: Line, wire: Wire, transport: Transport }} Dialed */
/** @typedef {{ error: WrpcError, isFinal: boolean }} Failure */

/** A connection that lasted this long starts the backoff afresh. One that did not counts as a failure. */
const STABLE = 10_000;
/** How long the server gets to take the last events. */
const FAREWELL = 1000;

export class Connection {
  /** @type {State} */
  state = { status: "connecting" };
  /** @type {Listeners<State>} */
  watchers = new Listeners();
  /** Unknown until the first connection. @type {boolean | undefined} */
  isPersistent;
  /** Those of the latest wire. @type {Wire["headers"]} */
  headers;
  #stop = new AbortController();
  /** Aborted, with the error, when the client closes or gives up. */
  stopped = this.#stop.signal;
  /** @type {Line | undefined} */
  #line;
  /** @type {Promise<void> | undefined} */
  #closing;
  /** Aborted to cut short the present connection, the attempt at one, or the wait that follows. */
  #round = new AbortController();
  #heard = false;
  #owner;

  /** @param {Settings} settings @param {Owner} owner */
  constructor(settings, owner) {
    this.settings = settings;
    this.outbox = new Outbox(settings);
    this.inbox = new Inbox(this.outbox);
    this.#owner = owner;
    queueMicrotask(async () => this.close(await this.#stayConnected()));
  }

  /** Throws if the client is closed, or if `needsPersistent` and it is known not to be. */
  require(needsPersistent = false) {
    this.stopped.throwIfAborted();
    if (needsPersistent && this.isPersistent === false) throw needsConnection();
  }

  /**
   * The first state, from the present one on, that is not among these.
   * @param {State["status"][]} passing @returns {Promise<State>}
   */
  past(...passing) {
    return new Promise((resolve) => {
      if (!passing.includes(this.state.status)) return resolve(this.state);
      const stop = this.watchers.add((state) => {
        if (passing.includes(state.status)) return;
        stop();
        resolve(state);
      });
    });
  }

  /** Connects again at once. What is sent from now on waits for the new connection. */
  renew() {
    if (this.stopped.aborted) return;
    this.#round.abort();
    this.#line?.lose(disconnected());
    if (this.state.status !== "connecting") this.#enter({ status: "connecting" });
  }

  close(error = disconnected()) {
    return (this.#closing ??= (async () => {
      this.#stop.abort(error);
      for (const feed of this.inbox.feeds.values()) feed.end(error);
      await unlessAborted(AbortSignal.timeout(FAREWELL), this.outbox.close(error)).catch(() => {});
      this.#line?.lose(error);
      await this.outbox.close(error);
      this.#enter({ status: "closed", error });
    })());
  }

  /** @param {State} state */
  #enter(state) {
    this.state = state;
    this.watchers.tell(state);
  }

  /** Returns why it has given up. */
  async #stayConnected() {
    for (let attempt = 0; !this.stopped.aborted;) {
      const { signal: renewed } = (this.#round = new AbortController());
      const dialed = await this.#dialAny();
      const since = performance.now();
      const { error, isFinal } = "wire" in dialed ? await this.#serve(dialed) : dialed;
      if (renewed.aborted) continue;
      if (isFinal || !this.settings.reconnect || this.stopped.aborted) return error;
      if (performance.now() - since >= STABLE) attempt = 0;
      const wait = (error.rateLimited?.retryAfterMs ?? 0) + backoff(this.settings, attempt++);
      this.#enter({ status: "reconnecting", attempt, wait, error });
      await sleep(wait, this.stopped, renewed);
    }
    return disconnected();
  }

  /** Tries the transports in order. @returns {Promise<Dialed | Failure>} */
  async #dialAny() {
    const { transports, connectTimeout } = this.settings;
    const errors = [];
    let fallback;
    for (const { name: transport, dial, advice } of transports) {
      if (this.stopped.aborted || this.#round.signal.aborted) break;
      // It could not carry the subscriptions.
      if (transport === "http" && this.isPersistent) continue;
      const line = (this.#line = this.#newLine());
      const stopTimer = after(connectTimeout, () => line.lose(`no answer in ${connectTimeout} ms`));
      try {
        const wire = await unlessAborted(line.signal, dial(line));
        line.signal.throwIfAborted();
        // On a later connection the likely cause is a server that came back between the two attempts.
        const isFirst = this.isPersistent === undefined;
        if (fallback && isFirst) console.warn(`wrpc is using "${transport}", because ${fallback.trimEnd()}`);
        return { line, wire, transport };
      } catch (cause) {
        const error = unreachable(cause);
        line.lose(error);
        // Every transport meets the same limit.
        if (error.rateLimited) return { error, isFinal: false };
        errors.push(error);
        // Passing over a transport that the platform lacks is what the list is for.
        if (error.reason !== "misconfigured") fallback ??= `"${transport}" failed. ${error.message}. ${advice ?? ""}`;
      } finally {
        stopTimer();
      }
    }
    const told = errors.find((error) => error.reason !== "unreachable" && error.reason !== "misconfigured");
    const error = told ?? errors.find((error) => !isFinal(error)) ?? errors[0] ?? disconnected();
    // A 403 on one transport may be a proxy's, so it is final only if no other might yet work.
    return { error, isFinal: errors.every(isFinal) };
  }

  /** @returns {Line} */
  #newLine() {
    const { settings, outbox, inbox } = this;
    const over = new AbortController();
    /** @type {WrpcError | undefined} */
    let complaint;
    /** @type {Line["lose"]} */
    const lose = (cause, unsent = []) => {
      if (over.signal.aborted) return;
      // The server's last words say more than a broken wire does.
      const error = unreachable(cause);
      over.abort((error.reason === "unreachable" && complaint) || error);
      inbox.feeds.forEach((feed) => feed.lose(over.signal.reason, unsent));
      outbox.detach(over.signal.reason, unsent);
    };
    const progress = () => void (this.#heard ||= !over.signal.aborted);
    /** @type {Line["receive"]} */
    const receive = (message) => {
      if (over.signal.aborted) return;
      progress();
      try {
        complaint = inbox.receive(message, over.signal);
      } catch (cause) {
        lose(failure(502, "unexpected_answer", "What the server sent is not wRPC", cause));
      }
      if (complaint?.reason === "closed") lose(complaint);
    };
    /** @type {Line["fail"]} */
    const fail = (packets, error) => packets.forEach((packet) => outbox.answer(packet.id, error));
    /** @type {Line["split"]} */
    const split = (packets) => void (over.signal.aborted || outbox.split(packets));
    return { settings, signal: over.signal, connect: this.#owner.connect, receive, progress, fail, split, lose };
  }

  /** Serves until the connection ends. @param {Dialed} dialed @returns {Promise<Failure>} */
  async #serve({ line, wire, transport }) {
    const { outbox, inbox } = this;
    this.isPersistent = transport !== "http";
    if (this.isPersistent) void this.#beat(line);
    else {
      outbox.keepCalls();
      for (const feed of inbox.feeds.values()) feed.end(needsConnection());
    }
    this.headers = wire.headers;
    inbox.streams = wire.carriesStreams ? new Streams(line, wire) : undefined;
    outbox.attach(wire, line.lose);
    try {
      await unlessAborted(line.signal, this.#owner.greet(wire));
    } catch (cause) {
      if (!line.signal.aborted && !this.stopped.aborted) {
        const error =
          cause instanceof WrpcError ? cause : failure(500, "internal", `onConnect failed: ${cause}`, cause);
        line.lose(error);
        return { error, isFinal: isFinal(error) };
      }
    }
    if (!line.signal.aborted && !this.stopped.aborted) {
      outbox.open(() => inbox.feeds.forEach((feed) => feed.resume()));
      this.#enter({ status: "connected", transport });
    }
    await new Promise((resolve) => onAbort(line.signal, () => resolve(undefined)));
    return { error: line.signal.reason, isFinal: false };
  }

  /** Pings, and ends the connection once the server has been silent after one. @param {Line} line */
  async #beat({ settings, signal, lose }) {
    await sleep(settings.pingInterval, signal);
    while (!signal.aborted) {
      this.#heard = this.inbox.gotPong = false;
      this.outbox.pushChore('{"type":"ping"}');
      await sleep(settings.pongTimeout, signal);
      if (!this.#heard) return lose("no answer to a ping");
      // The server's own pings wait behind the same data as the pong. Pinging again shows it that we are alive.
      if (this.inbox.gotPong) await sleep(settings.pingInterval - settings.pongTimeout, signal);
    }
  }
}
