// Failures, the server's and the client's own.

/** @import { RateLimited, WrpcError as DeclaredError } from "../wrpc.js" */

/** @implements {DeclaredError} */
export class WrpcError extends Error {
  /** @param {number} code @param {string} message @param {any} [details] @param {ErrorOptions} [options] */
  constructor(code, message, details, options) {
    super(message, options);
    this.name = "WrpcError";
    this.code = code;
    this.details = details;
    /** @type {string | undefined} */
    this.requestId = undefined;
  }

  /** @returns {string | undefined} */
  get reason() {
    return this.details?.reason;
  }

  /** @returns {RateLimited | undefined} */
  get rateLimited() {
    const { retryAfterMs, limit, policy } = this.details ?? {};
    if (typeof retryAfterMs !== "number" && typeof retryAfterMs !== "bigint") return undefined;
    return { retryAfterMs: Number(retryAfterMs), limit, policy, banned: this.code === 403 };
  }
}

/** @param {number} code @param {string} reason @param {string} message @param {unknown} [cause] */
export function failure(code, reason, message, cause) {
  return new WrpcError(code, message, { reason }, cause === undefined ? {} : { cause });
}

/** @param {any} error The `error` of a packet. */
export function decodeError(error) {
  const decoded = new WrpcError(Number(error.code) || 500, String(error.message), error.details);
  decoded.requestId = error.requestId;
  return decoded;
}

/** @param {unknown} [cause] */
export const disconnected = (cause) => failure(503, "disconnected", "The connection is closed", cause);

/** @param {unknown} cause */
export const interrupted = (cause) =>
  failure(503, "interrupted", "Values may have been lost with the connection; `allowGaps` goes on regardless", cause);

export const timedOut = () => failure(408, "timeout", "The call timed out");

/** @param {number} most */
export const tooLarge = (most) => failure(413, "too_large", `The message is larger than ${most} bytes`);

export const needsConnection = () =>
  failure(400, "needs_connection", "This needs a persistent connection, such as a WebSocket");

/** @param {string} problem */
export const misconfigured = (problem) => failure(500, "misconfigured", `The client is misconfigured: ${problem}`);

/** Passes on what is a `WrpcError` already. @param {unknown} cause */
export function unreachable(cause) {
  if (cause instanceof WrpcError) return cause;
  const problem = cause instanceof Error ? cause.message : cause;
  return failure(503, "unreachable", `The server cannot be reached: ${problem}`, cause);
}

/** Whether trying to connect again cannot help. @param {WrpcError} error */
export function isFinal(error) {
  const isRefused = error.code >= 400 && error.code < 500 && error.code !== 408 && error.code !== 429;
  return (isRefused && !error.rateLimited) || error.reason === "misconfigured";
}

/** How long to wait for a rate limit, and never for a ban. @param {unknown} error */
export function refusalWait(error) {
  const isPassing = error instanceof WrpcError && error.code === 429 && error.reason !== "cost_too_high";
  // The floor keeps a server that says to retry at once from being asked without end.
  return isPassing && error.rateLimited ? Math.max(error.rateLimited.retryAfterMs, 10) : Infinity;
}

/** Node has no `reportError`, and an uncaught error would end its process. @param {unknown} error */
export const reportUncaught = (error) => (globalThis.reportError ?? console.error)(error);
