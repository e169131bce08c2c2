// The server's rules on origins, CORS and cookies, in a real browser.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after } from "node:test";
import { TRANSPORTS, it, kitIn, stage } from "./support.js";

/** The same site as the server, so that the browser does send it the cookie. */
const NEIGHBOUR = "http://127.0.0.1:8080";
const STRANGER = "http://localhost:8080";

const pages = createServer((_, response) =>
  response.setHeader("content-type", "text/html").end("<title>Other</title>"),
);
await once(pages.listen(8080, "127.0.0.1"), "listening");
after(() => void pages.close());

/** A visitor who is signed in by cookie. @param {import("node:test").TestContext} t @param {string[]} args */
async function visit(t, ...args) {
  const { server, page, kit } = await stage(t, ...args);
  await kit.evaluate(async ({ open }) => (await open("http")).call("lab/login", { user: "ada" }));
  /** @param {string} origin */
  const at = async (origin) => kitIn(await page.context().newPage(), origin, server.origin);
  return { api: `${server.origin}/api`, own: kit, at };
}

it("a foreign page can neither use the cookie nor burn quota", async (t) => {
  const { api, own, at } = await visit(t, "connects=1");
  for (const origin of [NEIGHBOUR, STRANGER]) {
    const foreign = await at(origin);
    const failures = await foreign.evaluate(
      ({ open, failure }, all) => Promise.all(all.map((one) => failure(open(one)))),
      TRANSPORTS,
    );
    assert.deepEqual(failures, Array(5).fill("503 unreachable"));

    const { url, certificateHash } = await own.evaluate(async ({ open }) => {
      return (await (await open("http")).call("system/transports")).webtransport;
    });
    const session = await foreign.evaluate(
      async ({ failure }, { api, url, certificateHash }) => {
        // These need no preflight, so they reach the server.
        const blind = /** @type {const} */ ({ mode: "no-cors", credentials: "include" });
        await fetch(`${api}/scarce`, { ...blind, method: "POST" });
        await fetch(api, {
          ...blind,
          method: "POST",
          body: new Blob(['{"type":"call","id":1,"method":"lab/scarce"}']),
        });
        await new Promise((onerror) => Object.assign(new Image(), { onerror, src: `${api}/lab/scarce` }));
        await new Promise((onload) => {
          document.body.append(Object.assign(document.createElement("iframe"), { onload, src: `${api}/lab/scarce` }));
        });
        const value = Uint8Array.from(atob(certificateHash), (letter) => letter.charCodeAt(0));
        const session = new WebTransport(url, { serverCertificateHashes: [{ algorithm: "sha-256", value }] });
        return failure(Promise.all([session.ready, session.closed]));
      },
      { api, url, certificateHash },
    );
    assert.equal(session, "WebTransportError");
  }
  const left = await own.evaluate(async ({ open, failure }) => {
    const client = await open("ws");
    return Promise.all([1, 2, 3].map(() => failure(client.call("lab/scarce"))));
  });
  assert.deepEqual(left, ["no failure", "no failure", "429 rate_limited"]);
});

it("a listed page has the cookie, and can read a 429 and its headers", async (t) => {
  const { api, at } = await visit(t, `origin=${NEIGHBOUR}`);
  const listed = await at(NEIGHBOUR);
  const users = await listed.evaluate(
    ({ open }, all) => Promise.all(all.map(async (one) => (await (await open(one)).call("lab/caller")).user)),
    TRANSPORTS,
  );
  // WebTransport has no cookies.
  assert.deepEqual(users, ["ada", "ada", "ada", null, "ada"]);

  const refusal = await listed.evaluate(async (_, api) => {
    const post = () => fetch(`${api}/scarce`, { method: "POST" });
    const response = await post().then(post).then(post);
    const headers = ["x-ratelimit-limit", "x-ratelimit-remaining"].map((name) => response.headers.get(name));
    return [
      response.status,
      ...headers,
      Number(response.headers.get("retry-after")) > 0,
      (await response.json()).details.reason,
    ];
  }, api);
  assert.deepEqual(refusal, [429, "2", "0", true, "rate_limited"]);
});

it("where any page may call, none has the cookie", async (t) => {
  const { at } = await visit(t, "origin=*");
  const users = await (
    await at(NEIGHBOUR)
  ).evaluate(
    ({ open }, all) =>
      Promise.all(all.map(async (one) => (await (await open(one, { credentials: "omit" })).call("lab/caller")).user)),
    TRANSPORTS,
  );
  assert.deepEqual(users, Array(5).fill(null));
});

it("sign-in works on plain localhost, with a cookie that scripts cannot read", async (t) => {
  const { server, page } = await stage(t);
  const kit = await kitIn(page, `http://localhost:${server.port}`);
  const seen = await kit.evaluate(async ({ open }, all) => {
    await (await open("http")).call("lab/login", { user: "ada" });
    return [
      document.cookie,
      ...(await Promise.all(all.map(async (one) => (await (await open(one)).call("lab/caller")).user))),
    ];
  }, TRANSPORTS);
  assert.deepEqual(seen, ["", "ada", "ada", "ada", null, "ada"]);
});

it("a page under a name that was pointed at the server can call nothing", async (t) => {
  const { server, page } = await stage(t);
  await page.goto(`http://rebound.example:${server.port}`);
  const reasons = await page.evaluate(() => {
    /** @type {RequestInit[]} */
    const requests = [
      {},
      { method: "POST" },
      { headers: { "accept-language": "", "user-agent": "curl", "sec-fetch-mode": "cors" }, referrer: "" },
    ];
    const reasonOf = async (/** @type {RequestInit} */ init) =>
      (await (await fetch("/api/lab/counts", init)).json()).details?.reason;
    return Promise.all(requests.map(reasonOf));
  });
  assert.deepEqual(reasons, Array(3).fill("foreign_host"));
});
