// Waiting that a signal can cut short.

/** A browser runs a timer at once if its delay is longer. */
const LONGEST_DELAY = 2 ** 31 - 1;

/** Returns what stops the timer. @param {number} delay @param {() => void} action */
export function after(delay, action) {
  const timer = setTimeout(action, Math.min(delay, LONGEST_DELAY));
  return () => clearTimeout(timer);
}

/**
 * Acts at once if it is too late. Returns what stops listening.
 * @param {AbortSignal | undefined} signal @param {() => void} action
 */
export function onAbort(signal, action) {
  if (signal?.aborted) action();
  else signal?.addEventListener("abort", action, { once: true });
  return () => signal?.removeEventListener("abort", action);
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
