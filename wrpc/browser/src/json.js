// JSON that keeps every integer exact. One that a `number` cannot hold is a `bigint`, both ways.

import { decodeError, failure } from "./error.js";

/** Every integer from 2^53 on matches. So may the inside of a string, which only costs time. */
const LONG_INTEGER = /[\s:,[]-?\d{16,}[\s,\]}]/;
/** Spelled out, so that V8 skips through the text: it is several times as quick as `\d{16}`. */
const SIXTEEN_DIGITS = new RegExp("\\d".repeat(16));

/** @param {string} text */
const hasLongInteger = (text) => SIXTEEN_DIGITS.test(text) && LONG_INTEGER.test(text);

/** What holds an integer that this engine had to round, at any depth. @type {WeakSet<object>} */
const rounded = new WeakSet();

/** @param {unknown} value @returns {value is number} */
const isUnsafe = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);

const inexact = () =>
  failure(501, "inexact_integer", "This browser would round an integer above 2^53: it has no JSON source text access");

/** Reads an object or an array. Ask `errorIn` before using it. @param {string} text */
export function parseJson(text) {
  return hasLongInteger(text) ? JSON.parse(text, reviveInteger) : JSON.parse(text);
}

/** @this {object} @param {string} _ @param {any} value @param {{ source?: string }} [context] */
function reviveInteger(_, value, context) {
  if (rounded.has(value) || (isUnsafe(value) && !context)) rounded.add(this);
  // The server writes a float with a point or an exponent.
  return isUnsafe(value) && context?.source && /^-?\d+$/.test(context.source) ? BigInt(context.source) : value;
}

/** The failure of a packet that cannot be passed on as the server meant it. @param {object} packet */
export const inexactIn = (packet) => (rounded.has(packet) ? inexact() : undefined);

/** That failure, or the error that the packet holds. @param {any} packet */
export const errorIn = (packet) => inexactIn(packet) ?? (packet.error ? decodeError(packet.error) : undefined);

/** @param {object} value */
export function writeJson(value) {
  try {
    const text = JSON.stringify(value);
    if (!hasLongInteger(text)) return text;
  } catch {
    // Unless a `bigint` is the cause, it is thrown again below.
  }
  return JSON.stringify(value, spellNumber);
}

/** @param {string} _ @param {unknown} value */
function spellNumber(_, value) {
  const { rawJSON } = /** @type {{ rawJSON?: (text: string) => unknown }} */ (JSON);
  // Its last digits are arbitrary, so it goes as the float that it is, and the server takes it for no integer.
  if (isUnsafe(value)) return rawJSON?.(value.toExponential()) ?? value;
  if (typeof value !== "bigint") return value;
  if (Number.isSafeInteger(Number(value))) return Number(value);
  if (!rawJSON) throw inexact();
  return rawJSON(String(value));
}
