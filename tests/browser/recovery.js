// Lost connections, and what the client does about them.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createConnection, createServer } from "node:net";
import { PERSISTENT, it, kitIn, serve, stage, upTo } from "./support.js";

/** @import { Options, Transport } from "../../wrpc/browser/wrpc.js" */

for (const transport of PERSISTENT) {
  it(`${transport}: resumes across a shutdown and a crash with no gap or duplicate`, async (t) => {
    const { server, kit } = await stage(t);
    // Over UDP, only the heartbeat notices a crash.
    const readOn = await counting(kit, transport, { pingInterval: 200, pongTimeout: 3000 });
    await server.shutDown();
    const second = await serve(t, `port=${server.port}`);
    await readOn(2);
    await second.kill();
    await serve(t, `port=${server.port}`);
    const values = await readOn(3);
    assert.deepEqual(values, upTo(values.length));
  });

  it(`${transport}: signs in again, and then resumes and sends what has waited`, async (t) => {
    const { kit } = await stage(t);
    const seen = await kit.evaluate(async ({ open, failure, until }, transport) => {
      let connections = 0;
      const client = await open(transport, {
        onConnect: (early) => early.call("lab/login", { user: `user ${++connections}` }),
      });
      // Its limit refuses the first try to resume it.
      const users = client.subscribe("lab/rare", {}, { allowGaps: true });
      const first = (await users.next()).value;
      const inFlight = failure(client.call("lab/hang"));
      /** @type {Promise<any>[]} */
      const waiting = [];
      let cause;
      client.onState((state) => {
        if (state.status === "reconnecting") cause ??= state.error.message;
        if (state.status === "reconnecting") waiting.push(client.call("lab/caller"));
      });
      await failure(client.call("lab/kick"));
      await until(() => waiting.length);
      return [first, await inFlight, cause, (await waiting[0]).user, (await users.next()).value];
    }, transport);
    assert.deepEqual(seen, ["user 1", "503 disconnected", "Go away", "user 2", "user 2"]);
  });
}

it("a subscription without event ids tells of its gap, unless it allows gaps", async (t) => {
  const { kit } = await stage(t);
  const seen = await kit.evaluate(async ({ open, failure }) => {
    const client = await open("ws");
    // An id that the values do not carry on is no place to resume from.
    const all = [{}, { lastEventId: "7" }, { allowGaps: true }].map((options) =>
      client.subscribe("lab/connection", {}, options),
    );
    const first = await Promise.all(all.map((values) => values.next()));
    await failure(client.call("lab/kick"));
    const ends = await Promise.all(all.slice(0, 2).map((values) => failure(values.next())));
    const notBegun = client.subscribe("lab/connection");
    const second = (await all[2].next()).value;
    return [...ends, second !== first[2].value, second === (await notBegun.next()).value];
  });
  assert.deepEqual(seen, ["503 interrupted", "503 interrupted", true, true]);
});

it("a subscription that has had no value misses nothing", async (t) => {
  const { kit } = await stage(t);
  const first = await kit.evaluate(async ({ open, failure }) => {
    let connections = 0;
    // The hook runs before subscriptions resume.
    const client = await open("ws", {
      onConnect: (early) => early.call("lab/publish", { text: `connection ${++connections}` }),
    });
    const texts = client.subscribe("lab/published");
    await failure(client.call("lab/kick"));
    return (await texts.next()).value;
  });
  assert.equal(first, "connection 2");
});

it("falls back when WebTransport is unreachable, and meets the same bucket", async (t) => {
  const { kit } = await stage(t, "webtransport=https://127.0.0.1:4433/api");
  const seen = await kit.evaluate(async ({ open, failure }) => {
    await (await open("http")).call("lab/scarce");
    const client = await open("ws", { transports: ["webtransport", "ws"], connectTimeout: 5000 });
    return [client.state, await failure(client.call("lab/scarce")), await failure(client.call("lab/scarce"))];
  });
  assert.deepEqual(seen, [{ status: "connected", transport: "ws" }, "no failure", "429 rate_limited"]);
});

it("waits as long as a refused connection is told to", async (t) => {
  const { kit } = await stage(t, "connects=1");
  const [reason, wait] = await kit.evaluate(async ({ open, Client, patient }) => {
    await open("ws");
    const client = new Client("/api", patient);
    const { error, wait } = await new Promise((resolve) => client.onState(resolve));
    return [error.reason, wait];
  });
  assert.equal(reason, "rate_limited");
  assert.ok(wait > 10_000);
});

it("gives up when onConnect is refused, or when it may not reconnect", async (t) => {
  const { kit } = await stage(t);
  const seen = await kit.evaluate(async ({ open, Client, patient, failure, until }) => {
    const refused = new Client("/api", { ...patient, onConnect: (client) => client.authenticate("unknown") });
    const failures = [await failure(refused.call("lab/counts")), await failure(refused.connected())];
    const once = await open("ws", { reconnect: false });
    await failure(once.call("lab/kick"));
    await until(() => once.state.status === "closed" && refused.state.status === "closed");
    return failures;
  });
  assert.deepEqual(seen, ["403 no_session", "403 no_session"]);
});

it("notices a silent server, and keeps its token", async (t) => {
  const { server, kit } = await stage(t);
  const client = await kit.evaluateHandle(async ({ open }) => {
    const client = await open("ws", { pingInterval: 100, pongTimeout: 2000 });
    await client.authenticate(await client.call("lab/login", { user: "ada" }));
    return client;
  });
  server.child.kill("SIGSTOP");
  const message = await client.evaluate(
    async (client) => (await new Promise((tell) => client.onState(tell))).error.message,
  );
  server.child.kill("SIGCONT");
  assert.match(message, /no answer to a ping/);
  assert.equal(await client.evaluate(async (client) => (await client.call("lab/caller")).user), "ada");
});

it("presents a token that a handshake cannot carry once it is connected", async (t) => {
  const { page, kit } = await stage(t);
  /** @type {string[]} */
  const sent = [];
  page.on(
    "websocket",
    (socket) => sent.push(socket.url()) && socket.on("framesent", ({ payload }) => sent.push(String(payload))),
  );
  await kit.evaluate(async ({ open }) => {
    await open("webtransport", { token: "x".repeat(3000) });
    await (await open("ws", { token: "a/b==" })).call("lab/counts");
  });
  assert.match(sent[0], /\/api$/);
  assert.deepEqual(JSON.parse(sent[1]).args, { token: "a/b==" });
});

it("ws: keeps its headers and meta out of the URL", async (t) => {
  const { page, kit } = await stage(t);
  const socket = page.waitForEvent("websocket");
  const caller = await kit.evaluate(async ({ open }) => {
    const token = await (await open("http", { credentials: "omit" })).call("lab/login", { user: "ada" });
    const headers = { Authorization: `Bearer ${token}`, "x-app": "???>>>~~~" };
    return (await open("ws", { headers, meta: { tab: "né" } })).call("lab/caller");
  });
  assert.deepEqual(caller, { transport: "ws", user: "ada", header: "???>>>~~~", meta: "né" });
  assert.match((await socket).url(), /\/api$/);
});

it("sse: attaches a broken stream again, and keeps its connection", async (t) => {
  const { kit, page, streams } = await behindProxy(t);
  const readOn = await counting(kit, "sse", { reconnect: false });
  const reattached = page.waitForRequest("**/events");
  streams[0].near.destroy();
  await reattached;
  const values = await readOn(1);
  assert.deepEqual(values, upTo(values.length));
});

it("sse: a call and a subscription go on a new channel when the cookie has changed", async (t) => {
  const { kit } = await stage(t);
  const users = await kit.evaluate(async ({ open }) => {
    const client = await open("sse");
    await (await open("http")).call("lab/login", { user: "ada" });
    const [caller, first] = await Promise.all([client.call("lab/caller"), client.subscribe("lab/rare").next()]);
    return [caller.user, first.value];
  });
  assert.deepEqual(users, ["ada", "ada"]);
});

it("resumes once the server has let go of the subscription of a lost connection", async (t) => {
  const { kit, page, streams } = await behindProxy(t);
  const readOn = await counting(kit, "ws", {});
  const { near, far } = streams[0];
  const second = page.waitForEvent("websocket");
  far.unpipe(near).resume();
  near.unpipe(far).removeAllListeners("close").destroy();
  await (await second).waitForEvent("framereceived", ({ payload }) => payload.includes("too_many_subscriptions"));
  far.destroy();
  const values = await readOn(2);
  assert.deepEqual(values, upTo(values.length));
});

it("sse: leaving the page closes its channel", async (t) => {
  const { server, page, kit } = await stage(t);
  await kit.evaluate(({ open }) => open("sse").then(() => {}));
  const reloaded = await kitIn(page, server.origin);
  const connections = await reloaded.evaluate(async ({ open, until }) => {
    const client = await open("http");
    const count = async () => (await client.call("lab/counts")).connections;
    // Left to itself, the channel would last for 30 seconds.
    const deadline = AbortSignal.timeout(20_000);
    await until(async () => deadline.aborted || (await count()) === 0);
    return count();
  });
  assert.equal(connections, 0);
});

/** A page whose WebSockets and event streams the test can break. @param {import("node:test").TestContext} t */
async function behindProxy(t) {
  const { server, page } = await stage(t);
  /** @type {Record<"near" | "far", import("node:net").Socket>[]} */
  const streams = [];
  const proxy = createServer((near) => {
    const far = createConnection(Number(server.port), "127.0.0.1");
    near.on("data", (data) => data.includes("GET /api") && streams.push({ near, far }));
    near.pipe(far).pipe(near);
    near.on("error", () => {}).on("close", () => far.destroy());
    far.on("error", () => {}).on("close", () => near.destroy());
  });
  t.after(() => void proxy.close());
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (proxy.address());
  return { page, streams, kit: await kitIn(page, `http://127.0.0.1:${port}`) };
}

/**
 * Follows an endless count. What it returns waits for more values on the nth connection, and gives all so far.
 * @param {Awaited<ReturnType<typeof kitIn>>} kit @param {Transport} transport @param {Options} options
 */
async function counting(kit, transport, options) {
  const reader = await kit.evaluateHandle(
    async ({ open, until, collect }, { transport, options }) => {
      const client = await open(transport, options);
      /** @type {number[]} */
      const values = [];
      void collect(client.subscribe("lab/count", { to: 1e9, pause: 2 }), values);
      let connections = 1;
      client.onState((state) => (connections += Number(state.status === "connected")));
      return async (/** @type {number} */ connection) => {
        await until(() => connections >= connection);
        const before = values.length;
        await until(() => values.length > before + 20);
        return values;
      };
    },
    { transport, options },
  );
  const readOn = (/** @type {number} */ connection) => reader.evaluate((read, nth) => read(nth), connection);
  await readOn(1);
  return readOn;
}
