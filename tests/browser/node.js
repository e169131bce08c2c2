// The client in Node. Each test is a process of its own, which must print no warning and end by itself.

import assert from "node:assert/strict";
import { mkdtemp } from "node:fs/promises";
import { join } from "node:path";
import { after } from "node:test";
import { project, runIn } from "./project.js";
import { it, serve, upTo } from "./support.js";

/**
 * @import { TestContext } from "node:test"
 * @import { Client, Options, Transport } from "../../wrpc/browser/wrpc.js"
 */

/**
 * @typedef {object} Kit
 * @property {(transport?: Transport, options?: Options) => Promise<Client>} open
 * @property {typeof import("../../wrpc/browser/query.js").createQueries} createQueries
 * @property {typeof import("@tanstack/react-query").QueryClient} QueryClient
 */

const { root, write, remove } = await project("path");
after(remove);

/** @param {TestContext} t @param {(kit: Kit, input: any) => Promise<unknown>} script @param {unknown} [input] */
async function inNode(t, script, input, stderr = /^$/) {
  const { origin } = await serve(t, `files=${await mkdtemp(join(root, "files-"))}`);
  await write({
    "main.js": `
      import { QueryClient } from "@tanstack/react-query";
      import { connect } from "wrpc";
      import { createQueries } from "wrpc/query";
      const clients = [];
      async function open(transport, options) {
        const patient = { timeout: 60000, connectTimeout: 30000, transports: transport && [transport] };
        clients.push(await connect("${origin}/api", { ...patient, ...options }));
        return clients.at(-1);
      }
      console.log(JSON.stringify(await (${script})({ open, createQueries, QueryClient }, ${JSON.stringify(input)})));
      for (const client of clients) await client.close();`,
  });
  const flags = [`--${input === "ws" ? "" : "no-"}experimental-websocket`, "--disable-warning=UNDICI-WS"];
  const printed = await runIn(root, process.execPath, ...flags, "main.js");
  assert.match(printed.stderr, stderr);
  return JSON.parse(printed.stdout);
}

it("a sign-in over HTTP is kept by its own client, until it signs out", async (t) => {
  const users = await inNode(t, async ({ open }) => {
    const [client, other] = [await open("http"), await open("http", { credentials: "omit" })];
    await other.call("lab/login", { user: "eve" });
    const userOf = async (/** @type {Client} */ caller) => (await caller.call("lab/caller")).user;
    await client.call("lab/login", { user: "ada" });
    const signedIn = await Promise.all([client, other, await open("sse", { token: client.token })].map(userOf));
    await client.call("lab/login", { user: "bob" });
    const owner = await (await client.download("files/owner")).text();
    await client.call("lab/logout");
    return [...signedIn, owner, await userOf(client), client.token];
  });
  assert.deepEqual(users, ["ada", null, "ada", "bob", null, null]);
});

it("without a WebSocket it uses server-sent events, and says nothing", async (t) => {
  const state = await inNode(t, async ({ open }) => (await open()).state);
  assert.deepEqual(state, { status: "connected", transport: "sse" });
});

for (const transport of ["http", "sse", "ws"]) {
  it(`${transport}: many calls at once, and a file both ways`, async (t) => {
    /** @param {Kit} kit @param {Transport} name */
    const script = async ({ open }, name) => {
      const [client, { signal }] = [await open(name), new AbortController()];
      const echo = (/** @type {unknown} */ _, /** @type {number} */ at) =>
        client.call("lab/echo", { value: at + 1 }, { signal });
      const echoed = await Promise.all(Array.from({ length: 50 }, echo));
      // `fetch` warns of a signal that it has been given 1500 times.
      if (name === "sse") for (let at = 0; at < 1600; at++) await echo(undefined, at);
      await client.call("files/put", { name: "a.txt", file: new File(["héllo"], "a.txt") }, { onProgress() {} });
      return [echoed, await (await client.download("files/get", { name: "a.txt" })).text()];
    };
    assert.deepEqual(await inNode(t, script, transport), [upTo(50), "héllo"]);
  });
}

for (const transport of ["sse", "ws"]) {
  it(`${transport}: a subscription resumes, and a listener that throws stops no other`, async (t) => {
    /** @param {Kit} kit @param {Transport} name */
    const script = async ({ open }, name) => {
      const client = await open(name, { firstBackoff: 10 });
      client.on("lab/noted", () => JSON.parse("not JSON"));
      const noted = new Promise((resolve) => client.on("lab/noted", resolve));
      await client.emit("lab/note", { text: "a" });
      const values = [await noted];
      for await (const value of client.subscribe("lab/count", { to: 20, pause: 10 })) {
        if (values.push(value) === 3) await client.call("lab/kick").catch(() => {});
      }
      return values;
    };
    assert.deepEqual(await inNode(t, script, transport, /^SyntaxError/), ["a", ...upTo(20)]);
  });
}

it("queries are cached by their arguments, and a refusal is not tried again", async (t) => {
  const seen = await inNode(t, async ({ open, createQueries, QueryClient }) => {
    const client = await open("http");
    const api = createQueries(client);
    const cache = new QueryClient({ defaultOptions: { queries: { staleTime: Infinity, retryDelay: 0 } } });
    const runs = (/** @type {object} */ args, /** @type {Record<string, unknown>} */ meta = {}) =>
      cache.fetchQuery(api.queryOptions("lab/answer_with", args, { meta })).catch((error) => error.code);

    const cached = [await runs({ status: 200, fails: false }), await runs({ fails: false, status: 200n })];
    const others = [await runs({ status: 201, fails: false }), await runs({ status: 200, fails: false }, { tab: 1 })];
    await cache.invalidateQueries({ queryKey: api.queryKey("lab/answer_with", { status: 200 }) });
    const refreshed = [await runs({ status: 200, fails: false }), await runs({ status: 201, fails: false })];
    const tries = [];
    for (const status of [404, 429, 503]) {
      await runs({ status, fails: true });
      tries.push((await client.call("lab/counts")).notes);
    }
    await cache.fetchQuery(api.queryOptions("lab/scarce"));
    const nothing = cache.getQueryData(api.queryKey("lab/scarce"));

    const values = [1, 2].flatMap((it) => [2n ** 63n + BigInt(it), Uint8Array.of(it).buffer, new Date(it)]);
    const keys = new Set(values.map((value) => JSON.stringify(api.queryKey("lab/echo", { value })))).size;
    const upload = async () => api.queryOptions("files/put", { file: new Blob([]) });
    const file = await upload().catch((error) => error.reason);
    return { cached, others, refreshed, tries, nothing, keys, file };
  });
  assert.deepEqual(seen, {
    cached: [1, 1],
    others: [2, 3],
    refreshed: [4, 2],
    tries: [5, 6, 10],
    nothing: null,
    keys: 6,
    file: "invalid_arguments",
  });
});
