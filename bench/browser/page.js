// Runs in the page: the client beside the least that calls `bench/echo` over a WebSocket.

import { connect } from "../../wrpc/browser/wrpc.js";

/**
 * @typedef {ReturnType<typeof payloadOf>} Payload
 * @typedef {(payload: Payload) => Promise<any>} Echo
 */

const ROUNDS = 9;
const ROUND_MS = 200;
const CASES = [
  { name: "small", items: 1, inFlight: 1 },
  { name: "small", items: 1, inFlight: 64 },
  { name: "16 KiB", items: 389, inFlight: 1 },
  { name: "16 KiB", items: 389, inFlight: 16 },
];

/** @param {number} length */
function payloadOf(length) {
  /** @type {(_: unknown, n: number) => { sku: string, qty: number, price: number }} */
  const item = (_, n) => ({ sku: `SKU-${10_000 + n}`, qty: 1 + (n % 9), price: (1099 + (n % 90) * 100) / 100 });
  return { id: 0, name: "Ada Lovelace", tags: ["new", "gift"], items: Array.from({ length }, item) };
}

/** @param {string} url @returns {Promise<Echo>} */
async function bareEcho(url) {
  const socket = new WebSocket(url.replace("http", "ws"), "wrpc.v1");
  await new Promise((resolve, reject) => Object.assign(socket, { onopen: resolve, onerror: reject }));
  /** @type {Map<number, (result: unknown) => void>} */
  const waiting = new Map();
  let lastId = 0;
  socket.onmessage = ({ data }) => {
    const { id, result } = JSON.parse(data);
    waiting.get(id)?.(result);
    waiting.delete(id);
  };
  return (args) =>
    new Promise((resolve) => {
      waiting.set(++lastId, resolve);
      socket.send(JSON.stringify({ type: "call", id: lastId, method: "bench/echo", args }));
    });
}

/** Field by field, as a comparison of JSON would take as long as the call. @param {Payload} a @param {Payload} b */
const isSame = (a, b) =>
  a.id === b.id &&
  a.name === b.name &&
  a.tags.join() === b.tags.join() &&
  a.items.length === b.items.length &&
  a.items.every((x, n) => x.sku === b.items[n].sku && x.qty === b.items[n].qty && x.price === b.items[n].price);

/** Calls a second. @param {Echo} echo @param {Payload} payload @param {number} inFlight */
async function rateOf(echo, payload, inFlight) {
  const start = performance.now();
  let calls = 0;
  const keepCalling = async () => {
    while (performance.now() - start < ROUND_MS) {
      const sent = { ...payload, id: ++calls };
      if (!isSame(sent, await echo(sent))) throw new Error("an answer differs from its call");
    }
  };
  await Promise.all(Array.from({ length: inFlight }, keepCalling));
  return (calls * 1000) / (performance.now() - start);
}

/** @param {number[]} figures */
const median = (figures) => figures.toSorted((a, b) => a - b)[figures.length >> 1];

/** A table of the medians of rounds in which the two take turns. @param {string} url */
export async function compare(url) {
  const client = await connect(url, { transports: ["ws"] });
  /** @type {Echo[]} */
  const sides = [(payload) => client.call("bench/echo", payload), await bareEcho(url)];
  const table = ["| Payload | In flight | Client, calls a second | Bare | Ratio |", "|---|--:|--:|--:|--:|"];
  for (const { name, items, inFlight } of CASES) {
    const rounds = Array.from({ length: 1 + ROUNDS }, () => [0, 0]);
    for (const [number, round] of rounds.entries()) {
      for (const side of [number % 2, 1 - (number % 2)]) {
        round[side] = await rateOf(sides[side], payloadOf(items), inFlight);
      }
    }
    const warm = rounds.slice(1);
    const [ours, bare] = [0, 1].map((side) => median(warm.map((round) => round[side])).toFixed());
    table.push(`| ${name} | ${inFlight} | ${ours} | ${bare} | ${median(warm.map(([a, b]) => a / b)).toFixed(2)} |`);
  }
  return table.join("\n");
}
