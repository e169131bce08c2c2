// Options, with their defaults and their checks.

import { misconfigured } from "./error.js";

/**
 * @import { Options } from "../wrpc.js"
 * @import { Dialer } from "./wire.js"
 */

/** Only the main entry point fills this, so that the others import no transport. @type {Map<unknown, Dialer>} */
export const NAMED_TRANSPORTS = new Map();

const NUMBERS = {
  timeout: 7000,
  connectTimeout: 5000,
  pingInterval: 30_000,
  pongTimeout: 10_000,
  firstBackoff: 2000,
  longestBackoff: 30_000,
  waitOutRefusals: 0,
  maxCalls: 1000,
  maxMessageBytes: 4 << 20,
  maxUnreadBytes: 16 << 20,
};

const DEFAULTS = {
  ...NUMBERS,
  transports: ["ws", "sse"],
  credentials: /** @type {RequestCredentials} */ ("include"),
  reconnect: true,
};

/** @typedef {Omit<Options & typeof DEFAULTS, "transports"> & { url: URL, transports: Dialer[] }} Settings */

/** @param {string | URL} base @param {Options} options @returns {Settings} */
export function settingsOf(base, options) {
  /** @type {any} */
  const settings = {
    ...DEFAULTS,
    ...Object.fromEntries(Object.entries(options).filter(([, set]) => set !== undefined)),
  };
  for (const name of Object.keys(NUMBERS)) {
    const least = name === "waitOutRefusals" ? 0 : 1;
    if (!(typeof settings[name] === "number" && settings[name] >= least)) {
      throw misconfigured(`\`${name}\` must be a number of at least ${least}`);
    }
  }
  const listed = Array.isArray(settings.transports) ? settings.transports : [];
  const transports = listed.map((/** @type {unknown} */ transport) => NAMED_TRANSPORTS.get(transport) ?? transport);
  if (transports.length === 0 || !transports.every((/** @type {Dialer | undefined} */ dialer) => dialer?.dial)) {
    const known = [...NAMED_TRANSPORTS.keys()].join(", ") || 'the transports that "wrpc/core" exports';
    throw misconfigured(`\`transports\` must list some of ${known}`);
  }
  const [text, page] = [String(base).replace(/^\s*ws(s?):/i, "http$1:"), globalThis.location?.href];
  const url = URL.canParse(text, page) ? new URL(text, page) : undefined;
  if (!url || !/^https?:$/.test(url.protocol)) throw misconfigured(`"${base}" is not an http or ws URL`);
  url.hash = "";
  // As a header it would outrank any later token, and count against the bound on declared headers.
  for (const [name, value] of Object.entries(options.headers ?? {})) {
    const token = /^authorization$/i.test(name) && /^\s*bearer\s+(\S+)/i.exec(value)?.[1];
    if (!token) continue;
    settings.token ??= token;
    settings.headers = { ...settings.headers };
    delete settings.headers[name];
  }
  return { ...settings, url, transports };
}
