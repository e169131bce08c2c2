// Waiting that a signal can cut short.

import { reportUncaught } from "./error.js";

/** A browser runs a timer at once if its delay is longer. */
const LONGEST_DELAY = 2 ** 31 - 1;

/** Returns what stops the timer. @param {number} delay @param {() => void} action */
export function after(delay, action) {
  const timer = setTimeout(action, Math.min(delay, LONGEST_DELAY));
  return () => clearTimeout(timer);
}

/**
 * What waits for each signal. They share one listener, since Node warns of a leak at the eleventh.
 * @type {WeakMap<AbortSignal, Set<() => void>>}
 */
const abortActions = new WeakMap();

/**
 * Acts at once if it is too late. Returns what stops listening.
 * @param {AbortSignal | undefined} signal @param {() => void} action
 */
export function onAbort(signal, action) {
  if (signal?.aborted) action();
  if (!signal || signal.aborted) return () => {};
  const actions = abortActions.get(signal) ?? new Set();
  abortActions.set(signal, actions.add(action));
  // Adding the same listener again does nothing.
  signal.addEventListener("abort", runAbortActions);
  return () => {
    actions.delete(action);
    // A listener keeps a signal of `AbortSignal.any` alive for as long as its sources.
    if (actions.size === 0) signal.removeEventListener("abort", runAbortActions);
  };
}

/** @this {AbortSignal} */
function runAbortActions() {
  for (const action of abortActions.get(this) ?? []) {
    try {
      action();
    } catch (error) {
      reportUncaught(error);
    }
  }
  abortActions.delete(this);
}

/** @template T @param {AbortSignal} signal @param {Promise<T>} work @returns {Promise<T>} */
export function unlessAborted(signal, work) {
  return new Promise((resolve, reject) => {
    const stop = onAbort(signal, () => reject(signal.reason));
    work.then(resolve, reject).finally(stop);
  });
}

/**
 * Ends early, without an error, once any of the signals is aborted.
 * @param {number} delay @param {(AbortSignal | undefined)[]} signals
 */
export async function sleep(delay, ...signals) {
  /** @type {(() => void)[]} */
  let stops = [];
  await new Promise((resolve) => {
    const wake = () => resolve(undefined);
    stops = [after(delay, wake), ...signals.map((signal) => onAbort(signal, wake))];
  });
  for (const stop of stops) stop();
}

/**
 * A random wait, so that the clients of a server that restarts do not all come back at once.
 * @param {{ firstBackoff: number, longestBackoff: number }} settings @param {number} failures
 */
export function backoff(settings, failures) {
  return Math.random() * Math.min(settings.firstBackoff * 2 ** failures, settings.longestBackoff);
}
