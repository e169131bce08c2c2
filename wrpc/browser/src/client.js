// The handle that an application holds. wrpc.d.ts documents it.

import { Connection } from "./connection.js";
import { WrpcError, failure, misconfigured, refusalWait, timedOut } from "./error.js";
import { Listeners } from "./inbox.js";
import { settingsOf } from "./settings.js";
import { Subscription } from "./subscription.js";
import { Incoming, attemptOf, transfer, uploadIn } from "./transfer.js";
import { after, onAbort, sleep } from "./wait.js";

/**
 * @import { CallOptions, Client as DeclaredClient, Options, State, SubscribeOptions } from "../wrpc.js"
 * @import { Outgoing } from "./outbox.js"
 * @import { Attempt } from "./transfer.js"
 */

/** @param {string | URL} url @param {Options} [options] */
export async function connect(url, options) {
  const client = new Client(url, options);
  /** @type {State} */
  const state = await new Promise((resolve) => {
    const stop = client.onState((first) => resolve((stop(), first)));
  });
  if (!("error" in state)) return client;
  await client.close();
  throw state.error;
}

/** @implements {DeclaredClient} */
export class Client {
  /** @type {Connection} */
  #connection;
  /** Whether this is the handle of `onConnect`, whose packets do not wait for it. */
  #isEarly;

  /** @param {string | URL | Connection} url @param {Options} [options] */
  constructor(url, options = {}) {
    this.#isEarly = url instanceof Connection;
    if (url instanceof Connection) {
      this.#connection = url;
      return;
    }
    const settings = settingsOf(url, options);
    this.#connection = new Connection(settings, {
      connect: (changes) => connect(settings.url, { ...settings, ...changes }),
      greet: async ({ lacksToken }) => {
        const client = new Client(this.#connection);
        if (lacksToken) await client.call("system/authenticate", { token: settings.token }).catch(stayAnonymous);
        await settings.onConnect?.(client);
      },
    });
  }

  get state() {
    return this.#connection.state;
  }

  get token() {
    return this.#connection.settings.token;
  }

  set token(token) {
    this.#connection.settings.token = token;
  }

  /** @param {string} method @param {unknown} [args] @param {CallOptions} [options] @returns {Promise<any>} */
  async call(method, args, options = {}) {
    const { outbox } = this.#connection;
    const { signal, meta, timeout } = options;
    let result;
    if (options.cookie) result = await this.#changeCookie(attemptOf(method, args, options, this.#connection.stopped));
    else if (uploadIn(args) === undefined) {
      const id = outbox.nextId();
      const encoded = outbox.prepare({ type: "call", id, method, args, meta, timeout: told(timeout) });
      result = await this.#patiently(options, () => this.#send({ kind: "call", id, ...encoded }, timeout, signal));
    } else result = await this.#transfer(attemptOf(method, args, options, this.#connection.stopped));
    if (!(result instanceof Incoming)) return result;
    result.discard();
    throw failure(400, "needs_download", "The result is a download: call it with `download`");
  }

  /** @param {string} method @param {unknown} [args] @param {CallOptions} [options] */
  async download(method, args, options = {}) {
    const attempt = attemptOf(method, args, options, this.#connection.stopped);
    const result = await this.#transfer(attempt);
    if (result instanceof Incoming) return result.open(attempt.signal, attempt.report);
    throw failure(502, "unexpected_answer", `The result of ${method} is not a download`);
  }

  /** @param {string} method @param {unknown} [args] @param {SubscribeOptions} [options] */
  subscribe(method, args, options = {}) {
    return new Subscription(this.#connection, method, args, options);
  }

  /** @param {string} name @param {unknown} [data] */
  async emit(name, data) {
    const { outbox, isPersistent } = this.#connection;
    const packet = this.#event("event", name, data);
    // Before the first connection, it is not known whether there will be one that carries events.
    if (outbox.isFull || !isPersistent) await this.#send(packet);
    else outbox.push(packet, this.#isEarly);
  }

  /** @param {string} name @param {unknown} [data] */
  emitLossy(name, data) {
    const { outbox } = this.#connection;
    const packet = this.#event("lossy", name, data);
    if (!outbox.takesLossy) return false;
    outbox.push(packet);
    return true;
  }

  /** @param {string} name @param {(data: any) => void} listener */
  on(name, listener) {
    const all = this.#connection.inbox.listeners;
    const listeners = all.get(name) ?? new Listeners();
    all.set(name, listeners);
    return listeners.add(listener);
  }

  /** @param {string} name @param {(data: any) => unknown} respond */
  answer(name, respond) {
    const { responders } = this.#connection.inbox;
    responders.set(name, respond);
    return () => void (responders.get(name) === respond && responders.delete(name));
  }

  /** @param {unknown} error @param {string} _method @param {unknown[]} reasons @returns {error is any} */
  isError(error, _method, ...reasons) {
    return error instanceof WrpcError && reasons.includes(error.reason);
  }

  /** @param {string} token */
  async authenticate(token) {
    await this.call("system/authenticate", { token });
    this.token = token;
  }

  /** @param {(state: State) => void} listener */
  onState(listener) {
    return this.#connection.watchers.add(listener);
  }

  async connected() {
    await this.#connection.past("connecting", "reconnecting");
    this.#connection.require();
  }

  close() {
    return this.#connection.close();
  }

  /** @param {"event" | "lossy"} kind @param {string} name @param {unknown} data @returns {Outgoing} */
  #event(kind, name, data) {
    this.#connection.require(true);
    return { kind, ...this.#connection.outbox.prepare({ type: "event", name, data }) };
  }

  /** A connection presents the cookie only as it opens. @param {Attempt} attempt */
  async #changeCookie(attempt) {
    const { credentials } = this.#connection.settings;
    if (credentials === "omit") throw misconfigured('a call with `cookie` cannot have `credentials: "omit"`');
    if (this.#isEarly) throw misconfigured("a call with `cookie` reconnects, so `onConnect` cannot make one");
    const result = await this.#transfer(attempt);
    // In a browser an earlier token would outrank the cookie. Elsewhere the answer has replaced it.
    if (globalThis.location) this.token = undefined;
    this.#connection.renew();
    return result;
  }

  /** @param {Attempt} attempt */
  #transfer(attempt) {
    const { args, key, options } = attempt;
    // A stream can be read only once.
    const canRepeat = key === undefined || args[key] instanceof Blob;
    const once = () => transfer(this.#connection, this.#send.bind(this), attempt, this.#isEarly);
    return this.#patiently(canRepeat ? options : { ...options, waitOutRefusals: 0 }, once);
  }

  /**
   * Tries again after each refusal that is worth waiting out.
   * @param {CallOptions} options @param {() => Promise<unknown>} attempt
   */
  async #patiently({ signal, waitOutRefusals }, attempt) {
    const { settings, stopped } = this.#connection;
    for (let patience = waitOutRefusals ?? settings.waitOutRefusals; ;) {
      signal?.throwIfAborted();
      this.#connection.require();
      try {
        return await attempt();
      } catch (error) {
        const wait = refusalWait(error);
        if (wait === Infinity || (patience -= wait) < 0) throw error;
        await sleep(wait, signal, stopped);
      }
    }
  }

  /**
   * Queues a packet, and waits until it is settled.
   * @param {Outgoing} packet @param {number} [timeout] @param {AbortSignal} [signal]
   */
  #send(packet, timeout = this.#connection.settings.timeout, signal) {
    const { outbox } = this.#connection;
    return new Promise((resolve, reject) => {
      const stopTimer = after(timeout, () => outbox.cancel(packet, timedOut()));
      const stopListening = onAbort(signal, () => outbox.cancel(packet, signal?.reason));
      packet.settle = (error, result) => {
        stopTimer();
        stopListening();
        if (error === undefined) resolve(result);
        else reject(error);
      };
      outbox.push(packet, this.#isEarly);
    });
  }
}

/** A timeout as the protocol has it: whole milliseconds. @param {number | undefined} timeout */
function told(timeout) {
  return timeout !== undefined && timeout > 0 && timeout < 2 ** 31 ? Math.ceil(timeout) : undefined;
}

/** An unknown token is anonymous, as it is in a handshake. @param {unknown} error */
function stayAnonymous(error) {
  if (!(error instanceof WrpcError && error.code === 403 && !error.rateLimited)) throw error;
}
