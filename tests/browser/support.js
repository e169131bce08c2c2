// Chromium, the program under test, and what tests use inside a page.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { chromium } from "playwright-core";

/**
 * @import { TestContext } from "node:test"
 * @import { BrowserContextOptions, Page } from "playwright-core"
 * @import { Options, Transport } from "../../wrpc/browser/wrpc.js"
 */

/** @type {Transport[]} */
export const PERSISTENT = ["ws", "sse", "webtransport", "webrtc"];
/** @type {Transport[]} */
export const TRANSPORTS = ["http", ...PERSISTENT];

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: [
    "--disable-gpu",
    "--allow-loopback-in-peer-connection",
    "--disable-features=WebRtcHideLocalIpsWithMdns",
    "--host-resolver-rules=MAP rebound.example 127.0.0.1",
  ],
});
after(() => browser.close());

/** A test that cannot hang. @param {string} name @param {(t: TestContext) => Promise<void>} body */
export const it = (name, body) => void test(name, { timeout: 90_000 }, body);

/** Starts the program under test, until the test ends. @param {TestContext} t @param {string[]} args */
export async function serve(t, ...args) {
  const child = spawn(process.argv[2], args, { stdio: ["pipe", "pipe", "inherit"] });
  const exited = once(child, "exit");
  const kill = () => (child.kill("SIGKILL"), exited);
  t.after(kill);
  const [line] = await once(createInterface(child.stdout), "line");
  const origin = line.replace("Listening on ", "");
  return { child, origin, port: new URL(origin).port, kill, shutDown: () => (child.stdin.end(), exited) };
}

/** Starts Redis until the test ends. Its port is free, since the network is private. @param {TestContext} t */
export async function startRedis(t) {
  const child = spawn("redis-server", ["--bind", "127.0.0.1", "--save", ""], { stdio: ["ignore", "pipe", "inherit"] });
  const exited = once(child, "exit");
  const kill = () => (child.kill("SIGKILL"), exited);
  t.after(kill);
  for await (const line of createInterface(child.stdout)) if (line.includes("Ready to accept")) break;
  return { url: "redis://127.0.0.1", kill };
}

/**
 * A browser profile whose pages fail the test with any error that they leave uncaught.
 * @param {TestContext} t @param {BrowserContextOptions} [options]
 */
export async function profile(t, options) {
  const context = await browser.newContext(options);
  /** @type {unknown[]} */
  const errors = [];
  context.on("weberror", (error) => errors.push(error.error()));
  context.on("console", (message) => /Content.Security.Policy/.test(message.text()) && errors.push(message.text()));
  t.after(async () => {
    await context.close();
    assert.deepEqual(errors, []);
  });
  return context;
}

/**
 * Opens a page and gives the kit in it, whose `evaluate` runs a test's code there.
 * @param {Page} page @param {string} url @param {string} [server]
 */
export async function kitIn(page, url, server = url) {
  await page.goto(url);
  return page.evaluateHandle(makeKit, server);
}

/** A server, and a page of its own. @param {TestContext} t @param {string[]} args */
export async function stage(t, ...args) {
  const [server, context] = await Promise.all([serve(t, ...args), profile(t)]);
  const page = await context.newPage();
  return { server, page, kit: await kitIn(page, server.origin) };
}

/** Like `stage`, with the unit `files` on an empty directory. @param {TestContext} t @param {string[]} args */
export async function stageWithFiles(t, ...args) {
  const directory = await mkdtemp(join(tmpdir(), "wrpc-"));
  t.after(() => rm(directory, { recursive: true, force: true, maxRetries: 3 }));
  return stage(t, `files=${directory}`, ...args);
}

/** Runs in the page. @param {string} server */
async function makeKit(server) {
  /** @type {typeof import("../../wrpc/browser/wrpc.js")} */
  const wrpc = await import(`${server}/wrpc.js`);
  // A busy test machine must not pass for an outage.
  const patient = { timeout: 60_000, connectTimeout: 30_000, firstBackoff: 50, longestBackoff: 200 };
  return {
    ...wrpc,
    patient,
    /** @param {Transport} transport @param {Options} [options] */
    open: (transport, options) => wrpc.connect(`${server}/api`, { ...patient, transports: [transport], ...options }),
    /** The code and reason that it fails with. @param {Promise<unknown>} work */
    failure: (work) =>
      work.then(
        () => "no failure",
        (error) => (error instanceof wrpc.WrpcError ? `${error.code} ${error.reason}` : String(error.name ?? error)),
      ),
    /** @param {() => unknown} holds */
    async until(holds) {
      while (!(await holds())) await new Promise((resolve) => setTimeout(resolve, 20));
    },
    /** @param {AsyncIterable<any>} values @param {any[]} into */
    async collect(values, into = []) {
      for await (const value of values) into.push(value);
      return into;
    },
  };
}

/** @param {number} last */
export const upTo = (last) => Array.from({ length: last }, (_, index) => index + 1);
