// Development behind Vite's proxy, with each of its usual settings.

import assert from "node:assert/strict";
import { after } from "node:test";
import { Client as NodeClient } from "../../wrpc/browser/wrpc.js";
import { develop, project } from "./project.js";
import { it, profile, serve } from "./support.js";

/**
 * @import { TestContext } from "node:test"
 * @import { ProxyOptions } from "vite"
 */

const { root, remove } = await project("path", {
  "index.html": '<!doctype html><script type="module" src="/main.js"></script>',
  "main.js": 'import * as wrpc from "wrpc"; globalThis.wrpc = wrpc;',
});
after(remove);

/** Signs in, connects twice, and tells what came of it. @param {TestContext} t @param {string} origin */
async function visit(t, origin, api = "/api") {
  const page = await (await profile(t)).newPage();
  /** @type {string[]} */
  const warnings = [];
  page.on("console", (message) => message.text().startsWith("wrpc ") && warnings.push(message.text()));
  await page.goto(origin);
  const caller = await page.evaluate(async (url) => {
    /** @type {typeof import("../../wrpc/browser/wrpc.js")} */
    const { connect } = Reflect.get(globalThis, "wrpc");
    // A handshake that is waited out would outlast the test.
    const patient = { timeout: 600_000, connectTimeout: 600_000, firstBackoff: 10 };
    const client = await connect(url, patient);
    await client.call("lab/login", { user: "ada" }, { cookie: true });
    await client.connected();
    const lost = new Promise((resolve) => client.onState(resolve));
    await Promise.all([lost, client.call("lab/kick").catch(() => {})]);
    return client.call("lab/caller");
  }, api);
  assert.equal(caller.user, "ada");
  return { transport: caller.transport, warnings };
}

const [IGNORED, REFUSED] = [/not the WebSocket handshake/, /closed with 1006/];

/** The settings besides the target, and the cause that the console gives. @type {[ProxyOptions?, RegExp?][]} */
const CASES = [
  [{ ws: true }],
  [{ ws: true, changeOrigin: true, rewriteWsOrigin: true }],
  [undefined, IGNORED],
  [{ changeOrigin: true }, IGNORED],
  [{ ws: true, changeOrigin: true }, REFUSED],
  [{ ws: true, rewriteWsOrigin: true }, REFUSED],
];

for (const [options, cause] of CASES) {
  const outcome = cause ? "falls back, and says why once" : "carries a WebSocket";
  it(`${JSON.stringify(options) ?? "a string target"} ${outcome}`, async (t) => {
    const target = (await serve(t)).origin;
    const { transport, warnings } = await visit(t, await develop(t, root, options ? { target, ...options } : target));
    assert.deepEqual([transport, warnings.length], cause ? ["sse", 1] : ["ws", 0]);
    if (cause) for (const told of [cause, /ws: true/, /allow_origin/]) assert.match(warnings[0], told);
  });
}

for (const ws of [true, false]) {
  it(`with ws: ${ws}, a subscription goes on when the server is killed and started again`, async (t) => {
    const server = await serve(t);
    const page = await (await profile(t)).newPage();
    await page.goto(await develop(t, root, { target: server.origin, ws }));
    const patient = JSON.stringify({ connectTimeout: 600_000, pingInterval: 600_000, firstBackoff: 50 });
    await page.evaluate(`wrpc.connect("/api", ${patient}).then((client) => {
      globalThis.client = client;
      globalThis.feed = client.subscribe("lab/connection", {}, { allowGaps: true });
      return feed.next();
    })`);
    await server.kill();
    await serve(t, `port=${server.port}`);
    // Vite leaves an event stream open when its server dies, so only the next call or ping finds it dead.
    if (!ws) await page.evaluate('client.call("lab/counts", {}, { timeout: 60000 })');
    assert.equal(await page.evaluate("feed.next().then(({ done }) => done)"), false);
  });
}

for (const transport of /** @type {const} */ (["ws", "sse", "http"])) {
  it(`over ${transport}, one client signs in and out with the cookie`, async (t) => {
    const page = await (await profile(t)).newPage();
    await page.goto(await develop(t, root, { target: (await serve(t)).origin, ws: true }));
    const seen = await page.evaluate(async (name) => {
      /** @type {typeof import("../../wrpc/browser/wrpc.js")} */
      const { Client, connect } = Reflect.get(globalThis, "wrpc");
      // A backoff would outlast the test.
      const options = { transports: [name], timeout: 60_000, firstBackoff: 1e9, longestBackoff: 1e9 };
      const cookie = { cookie: true };
      const client = new Client("/api", options);
      const user = async (caller = client) => (await caller.call("lab/caller")).user;
      await client.call("lab/login", { user: "ada" }, cookie);
      const users = [await user(), await user(await connect("/api", options))];

      /** @type {string[]} */
      const states = [];
      client.onState(({ status }) => states.push(status));
      const refusal = await client.call("lab/login", {}, cookie).catch((error) => error.reason);
      client.token = await client.call("lab/login", { user: "eve" });
      await client.call("lab/login", { user: "bob" }, cookie);
      users.push(await user());
      await client.call("lab/logout", {}, cookie);
      users.push(await user(), await user(await connect("/api", options)));

      const looping = connect("/api", { ...options, onConnect: (early) => early.call("lab/caller", {}, cookie) });
      return { users, states, refusals: [refusal, await looping.catch((error) => error.reason)] };
    }, transport);
    assert.deepEqual(seen, {
      users: ["ada", "ada", "bob", null, null],
      states: ["connecting", "connected", "connecting", "connected"],
      refusals: ["invalid_arguments", "misconfigured"],
    });
  });
}

it("signing in with the cookie cuts short a handshake, and a wait to reconnect", async (t) => {
  const page = await (await profile(t)).newPage();
  // Without `ws`, the proxy leaves every handshake unanswered.
  await page.goto(await develop(t, root, { target: (await serve(t)).origin }));
  const seen = await page.evaluate(async () => {
    /** @type {typeof import("../../wrpc/browser/wrpc.js")} */
    const { Client, connect } = Reflect.get(globalThis, "wrpc");
    const patient = { timeout: 60_000, connectTimeout: 1e9, firstBackoff: 1e9, longestBackoff: 1e9 };
    let handshakes = 0;
    globalThis.WebSocket = new Proxy(WebSocket, {
      construct: (target, args) => (handshakes++, Reflect.construct(target, args)),
    });
    const dialing = new Client("/api", { ...patient, transports: ["ws"] });
    await dialing.call("lab/login", { user: "ada" }, { cookie: true });

    const waiting = await connect("/api", { ...patient, transports: ["sse"] });
    await Promise.all([new Promise((resolve) => waiting.onState(resolve)), waiting.call("lab/kick").catch(() => {})]);
    await waiting.call("lab/login", { user: "bob" }, { cookie: true });
    return [(await waiting.call("lab/caller")).user, handshakes];
  });
  assert.deepEqual(seen, ["bob", 2]);
});

it("a call with the cookie has the client's timeout", async (t) => {
  const server = await serve(t);
  server.child.kill("SIGSTOP");
  const client = new NodeClient(`${server.origin}/api`, { timeout: 50 });
  t.after(() => client.close());
  await assert.rejects(client.call("lab/login", { user: "ada" }, { cookie: true }), { reason: "timeout" });
});

it("in Node, signing in and out with the cookie changes the token", async (t) => {
  const client = new NodeClient(`${(await serve(t)).origin}/api`, { timeout: 60_000 });
  t.after(() => client.close());
  const token = await client.call("lab/login", { user: "ada" }, { cookie: true });
  assert.deepEqual([client.token, (await client.call("lab/caller")).user], [token, "ada"]);
  await client.call("lab/logout", {}, { cookie: true });
  assert.deepEqual([client.token, (await client.call("lab/caller")).user], [undefined, null]);
});

it("changeOrigin carries a WebSocket if the server lists the page's origin", async (t) => {
  // The tests have a network of their own, so Vite's usual port is free.
  const target = (await serve(t, "origin=http://127.0.0.1:5173")).origin;
  const origin = await develop(t, root, { target, ws: true, changeOrigin: true }, 5173);
  assert.deepEqual(await visit(t, origin), { transport: "ws", warnings: [] });
});

it("a page on another port of the same machine gets no WebSocket, directly or through the proxy", async (t) => {
  const target = (await serve(t)).origin;
  const [own, foreign] = [await develop(t, root, { target, ws: true }), await develop(t, root, target)];
  const page = await (await profile(t)).newPage();
  await page.goto(foreign);
  for (const origin of [own, target]) {
    const dial = `wrpc.connect("${origin}/api", { transports: ["ws"] }).then(() => "open", (error) => error.details)`;
    assert.deepEqual(await page.evaluate(dial), { reason: "unreachable", closeCode: 1006 });
  }
});
