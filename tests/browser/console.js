// The limiter's console, used as an operator would, on two nodes that share a Redis.

import assert from "node:assert/strict";
import { setTimeout as pause } from "node:timers/promises";
import { it, profile, serve, startRedis } from "./support.js";

/**
 * @import { TestContext } from "node:test"
 * @import { Page } from "playwright-core"
 */

const MALLORY = { "x-forwarded-for": "203.0.113.7" };

/** @param {TestContext} t */
async function stage(t, width = 1280) {
  const { url, kill: killRedis } = await startRedis(t);
  const [here, there] = await Promise.all([serve(t, url), serve(t, url)]);
  const page = await (await profile(t, { viewport: { width, height: 800 } })).newPage();
  page.on("request", (request) => assert.ok(request.url().startsWith(`${here.origin}/api/console`), request.url()));
  await page.goto(`${here.origin}/api/console`);
  /** Calls the node that does not show the console. @param {string} method @param {Record<string, string>} headers */
  const hit = async (method, headers = MALLORY) =>
    (await fetch(`${there.origin}/api/shop/${method}`, { method: "POST", headers })).status;
  return { page, hit, killRedis };
}

/** @param {Page} page */
async function signIn(page) {
  await page.getByLabel("Token").fill("operator-token");
  await page.keyboard.press("Enter");
  await page.getByText("Live · 2 nodes").waitFor();
}

/** @param {() => Promise<number>} hit @param {number} status */
async function until(hit, status) {
  for (let attempt = 0; (await hit()) !== status; attempt++) {
    assert.ok(attempt < 15, `no ${status}`);
    await pause(300);
  }
}

/** @param {Page} page @param {string} name */
async function confirm(page, name) {
  await page.getByRole("dialog").getByRole("button", { name }).click();
  await page.getByRole("dialog").waitFor({ state: "hidden" });
}

/** Presses Tab until the focus is on what `selector` matches. @param {Page} page @param {string} selector */
async function tabTo(page, selector) {
  for (let presses = 0; !(await page.locator(`${selector}:focus`).count()); presses++) {
    assert.ok(presses < 60, `the keyboard does not reach ${selector}`);
    await page.keyboard.press("Tab");
  }
}

/** @param {string} user */
const as = (user) => ({ authorization: `Bearer user-${Buffer.from(user).toString("hex")}` });

it("a ban made on one node refuses the caller on the other, and lifting it lets them in", async (t) => {
  const { page, hit } = await stage(t);
  await page.getByLabel("Token").fill(as("ada").authorization);
  await page.keyboard.press("Enter");
  await page.getByText("Requires the role operator").waitFor();
  await signIn(page);
  assert.equal(await hit("search"), 200);

  await page.getByRole("combobox", { name: "Policy" }).selectOption("search");
  await page.getByLabel("Address").fill("203.0.113.7");
  await page.keyboard.press("Enter");
  await page.locator("#found").getByRole("button", { name: "Ban" }).click();
  await page.getByLabel("Expires after").fill("soon");
  await page.keyboard.press("Enter");
  await page.getByRole("dialog").getByText("is no duration").waitFor();
  await page.getByLabel("Expires after").fill("1h");
  await page.getByLabel("Note").fill("scraping");
  await confirm(page, "Ban");
  await until(() => hit("search"), 403);
  assert.equal(await hit("search", { "x-forwarded-for": "203.0.113.8" }), 200);
  await page.locator("#limited li", { hasText: "203.0.113.7" }).getByText("banned").waitFor();

  await page.locator("#changes li", { hasText: "60 min left · by grace · scraping" }).getByRole("button").click();
  await confirm(page, "Lift");
  await until(() => hit("search"), 200);
  await page.locator("#log").getByText("Lifted the ban of 203.0.113.7 under search").waitFor();
  await page.locator("#log").getByText("Banned 203.0.113.7 under search").waitFor();
});

it("plots what the other node allows, refuses and would refuse, and tells when the store fails", async (t) => {
  const { page, hit, killRedis } = await stage(t);
  await signIn(page);
  for (let call = 0; call < 5; call++) await Promise.all([hit("quote"), hit("review")]);
  await page.getByRole("img", { name: "3 allowed, 2 refused" }).waitFor();
  const shadow = page.getByRole("img", { name: "2 allowed, 3 would be refused" });
  assert.match((await shadow.locator(".shadow").getAttribute("d")) ?? "", /^M/);
  await page.getByText("2 at once by user").waitFor();

  await page.getByRole("button", { name: "Override: reviews" }).click();
  await page.getByLabel("Shadow").uncheck();
  await confirm(page, "Save");
  await until(() => hit("review"), 429);

  await killRedis();
  await page.getByText("The store is failing").waitFor();
  await page.locator("#changes").getByRole("button", { name: "Lift" }).click();
  await page.getByRole("dialog").getByRole("button", { name: "Lift" }).click();
  await page.getByText("The change could not be stored").waitFor();
});

it("does not claim to know what is left of a billing period", async (t) => {
  const { page, hit } = await stage(t);
  await signIn(page);
  await page.getByRole("combobox", { name: "Policy" }).selectOption("billed");
  await page.getByLabel("Address").fill("203.0.113.7");
  await page.keyboard.press("Enter");
  await page.locator("#found").getByRole("button", { name: "Numbers" }).click();
  await page.keyboard.type("1\n");
  await page.locator("#found").getByText("limit 1").waitFor();
  await until(() => hit("report"), 429);
  await page.locator("#found").getByText("own quota").waitFor();
  assert.equal(await page.locator("#found").getByText("1 of 1 left").count(), 0);
});

it("on a phone and by keyboard, a caller's text stays text and a key stays hidden", async (t) => {
  const { page, hit } = await stage(t, 320);
  await tabTo(page, "[name=token]");
  await page.keyboard.type("operator-token\n");
  const [markup, key] = [`<img src=x onerror=alert(1)>\u202e${"w".repeat(120)}`, "sk_test_0123456789abcdefWXYZ"];
  for (let call = 0; call < 4; call++) await Promise.all([hit("order", as(markup)), hit("quote", { "x-api-key": key })]);
  await page.locator("#limited").getByText(markup).waitFor();
  await page.locator("#limited").getByText("x-api-key …WXYZ").waitFor();
  assert.equal(await page.locator("img").count(), 0);

  await tabTo(page, '[aria-label^="Reset: <img"]');
  // The focus has to outlast an update.
  await page.locator("#limited li", { hasText: markup }).getByText(/ [3-9] s ago/).waitFor();
  await page.keyboard.press("Enter");
  assert.ok(await page.getByRole("dialog").evaluate((dialog) => dialog.scrollWidth <= dialog.clientWidth));
  await page.keyboard.press("Escape");
  await page.keyboard.press("Enter");
  await page.keyboard.type(`${markup}\n`);
  await page.locator("#log").getByText(`Reset ${markup} under orders`).waitFor();
  await until(() => hit("order", as(markup)), 200);

  await tabTo(page, "[name=value]");
  await page.keyboard.type(`${key}\n`);
  await page.getByText("0 of 3 left").waitFor();
  await tabTo(page, '[aria-label^="Numbers"]');
  await page.keyboard.press("Enter");
  await page.keyboard.type("1000\n");
  await page.getByText("997 of 1,000 left").waitFor();
  await until(() => hit("quote", { "x-api-key": key }), 200);

  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 320);
  assert.equal(await page.getByLabel("x-api-key", { exact: true }).inputValue(), "");
  assert.doesNotMatch(await page.content(), /0123456789abcdef|operator-token/);
});
