// Development behind Vite's proxy, with each of its usual settings.

import assert from "node:assert/strict";
import { after } from "node:test";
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
    await (await connect(url, { ...patient, transports: ["http"] })).call("lab/login", { user: "ada" });
    const client = await connect(url, patient);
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
