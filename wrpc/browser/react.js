// React hooks. react.d.ts describes them.

import { WrpcError } from "./src/error.js";
import { keyOf } from "./src/key.js";

/**
 * @import { PresenceEvent, PresenceOptions, ReactHooks, SubscriptionOptions, SubscriptionState } from "./react.js"
 * @import { Client, State } from "./wrpc.js"
 */

/** @typedef {SubscriptionOptions<any> & { initial?: unknown, reduce?: (state: any, value: any) => unknown }} Options */
/** @typedef {Omit<SubscriptionState<any, WrpcError>, "restart">} Progress */

/** What a server renders, and what hydration then expects. @type {State} */
const CONNECTING = { status: "connecting" };

/** @param {ReactHooks} React @param {Client | (() => Client)} source */
export function createHooks(React, source) {
  const { useCallback, useEffect, useInsertionEffect, useMemo, useRef, useState, useSyncExternalStore } = React;
  const useClient = typeof source === "function" ? source : () => source;

  /** Lets an effect read the last committed value without depending on it. @template T @param {T} value */
  function useLatest(value) {
    const latest = useRef(value);
    useInsertionEffect(() => void (latest.current = value));
    return latest;
  }

  /** @param {string} method @param {unknown} [args] @param {Options} [options] */
  function useSubscription(method, args, options = {}) {
    const client = useClient();
    const latest = useLatest({ args, options });
    const [restarts, setRestarts] = useState(0);
    const restart = useCallback(() => setRestarts((count) => count + 1), []);
    const { enabled = true, initial, meta } = options;
    // Its identity stands for one subscription, so that no render shows what an earlier one left in the state.
    const start = useMemo(
      () => /** @type {Progress} */ ({ data: initial, status: enabled ? "pending" : "idle", error: undefined }),
      [client, method, enabled && keyOf([args ?? {}, meta]), restarts],
    );
    const [shown, show] = useState({ start, progress: start });

    useEffect(() => {
      if (start.status === "idle") return undefined;
      const stop = new AbortController();
      follow(client, method, latest, start.data, stop.signal, (progress) => show({ start, progress })).catch((error) =>
        // It comes from the application's own callback, and belongs to an error boundary.
        show(() => {
          throw error;
        }),
      );
      return () => {
        stop.abort();
        // React may run the effect again, as for an `Activity` that is shown again.
        show({ start, progress: start });
      };
    }, [start]);

    const progress = shown.start === start ? shown.progress : start;
    return useMemo(() => ({ ...progress, restart }), [progress]);
  }

  /** @param {string} method @param {unknown} [args] @param {PresenceOptions} [options] */
  function usePresence(method, args, options) {
    // Every opening begins with the whole list, so a gap loses nothing.
    const state = useSubscription(method, args, { ...options, allowGaps: true, reduce: applyPresence });
    return useMemo(() => {
      const { data, status, ...rest } = state;
      // Once nothing keeps the list true, it would show members who have left.
      return { members: status === "active" ? [...data.members.values()] : [], status, ...rest };
    }, [state]);
  }

  /** @param {string} name @param {(data: any) => void} listener */
  function useEvent(name, listener) {
    const client = useClient();
    const latest = useLatest(listener);
    useEffect(() => client.on(name, (data) => latest.current(data)), [client, name]);
  }

  function useConnectionState() {
    const client = useClient();
    const subscribe = useCallback((/** @type {() => void} */ changed) => client.onState(changed), [client]);
    return useSyncExternalStore(
      subscribe,
      () => client.state,
      () => CONNECTING,
    );
  }

  return { useSubscription, usePresence, useEvent, useConnectionState };
}

/**
 * Changes the map in place, so that an event costs the same in a room of any size. The new object is what React sees.
 * @param {{ members: Map<string, unknown> } | undefined} last @param {PresenceEvent<{ id: string }>} event
 */
function applyPresence(last, event) {
  const members = last?.members ?? new Map();
  if (event.type === "list") return { members: new Map(event.members.map((member) => [member.id, member])) };
  if (event.type === "leave") members.delete(event.id);
  else members.set(event.member.id, event.member);
  return { members };
}

/**
 * Reports each step of a subscription until it ends or the signal is aborted. It throws only what a callback does.
 * @param {Client} client @param {string} method @param {{ current: { args: unknown, options: Options } }} latest
 * @param {unknown} data @param {AbortSignal} signal @param {(progress: Progress) => void} report
 */
async function follow(client, method, latest, data, signal, report) {
  const { args, options } = latest.current;
  // With no callback only the latest value shows, and a gap before it does no harm.
  const { allowGaps = !options.reduce && !options.onData } = options;
  try {
    for await (const value of client.subscribe(method, args, { ...options, allowGaps, signal })) {
      if (signal.aborted) return;
      const { reduce, onData } = latest.current.options;
      data = reduce ? reduce(data, value) : value;
      report({ data, status: "active", error: undefined });
      onData?.(value);
    }
    if (!signal.aborted) report({ data, status: "ended", error: undefined });
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof WrpcError)) throw error;
    report({ data, status: "error", error });
  }
}
