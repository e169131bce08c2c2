// Arguments in a form that can be compared and hashed.

import { toBase64 } from "./attachments.js";
import { failure } from "./error.js";

/** JSON that is equal for equal arguments, whatever the order of their keys. @param {unknown} args */
export const keyOf = (args) => JSON.stringify(args ?? {}, comparable);

/** @param {string} _ @param {unknown} value */
function comparable(_, value) {
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : `${value}n`;
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  if (value instanceof Uint8Array || value instanceof ArrayBuffer) return toBase64(new Uint8Array(value));
  // All files would have one key, and so one cached result.
  if (value instanceof Blob || value instanceof ReadableStream) {
    throw failure(400, "invalid_arguments", "A file cannot be compared with another, so upload it in a mutation");
  }
  return Object.fromEntries(Object.entries(value).sort(([one], [other]) => (one < other ? -1 : 1)));
}
