// The demo's page, used as a visitor would.

import assert from "node:assert/strict";
import { it, profile, serve } from "./support.js";

/** @import { Page } from "playwright-core" */

const LABELS = ["HTTP", "WebSocket", "SSE", "WebTransport", "WebRTC"];

/** @param {import("node:test").TestContext} t @param {string} origin */
async function visit(t, origin, width = 1024, height = 800) {
  return openTab(await profile(t, { viewport: { width, height } }), origin);
}

/** @param {import("playwright-core").BrowserContext} context @param {string} origin */
async function openTab(context, origin) {
  const page = await context.newPage();
  await page.goto(origin);
  await page.getByText("Datagrams over WebTransport").waitFor();
  return page;
}

/** @param {Page} page @param {string} label */
async function signIn(page, label) {
  await page.getByRole("radio", { name: new RegExp(`^${label} ?connected`) }).check();
  await page.getByLabel("Password").fill("lovelace");
  await page.keyboard.press("Enter");
  await page.locator("#attempts li", { hasText: label }).getByText("Signed in as ada").waitFor();
  await page.getByText("You are ada").waitFor();
}

/** @param {Page} page @param {string} text */
async function say(page, text) {
  await page.getByPlaceholder("Say something").fill(text);
  await page.keyboard.press("Enter");
}

/** Who the chat says wrote this text. @param {Page} page @param {string} text */
const authorOf = (page, text) => page.locator("#messages li", { hasText: text }).locator("b").innerText();

it("five transports drain one bucket", async (t) => {
  const { origin } = await serve(t, "--listen", "127.0.0.1:0");
  const page = await visit(t, origin);
  const latest = page.getByRole("log", { name: "Attempts" }).getByRole("listitem").first();
  for (const outcome of ["401.*Wrong user or password", "429.*try again in \\d+ s"]) {
    for (const [index, label] of LABELS.entries()) {
      await page.getByRole("radio", { name: new RegExp(`^${label} ?connected ?[\\d.]+ ms$`) }).check();
      await page.getByRole("button", { name: "Sign in" }).click();
      await latest
        .filter({ hasText: label })
        .filter({ hasText: new RegExp(outcome) })
        .waitFor();
      await page.getByText(`${outcome.startsWith("401") ? 4 - index : 0} of 5 attempts left`).waitFor();
    }
  }
  assert.match(await page.locator("#refill").innerText(), /^One comes back in \d+ s$/);
});

it("two visitors chat and see each other's cursors, by keyboard and on a phone", async (t) => {
  const { origin } = await serve(t, "--listen", "127.0.0.1:0");
  const ada = await visit(t, origin);
  await signIn(ada, "HTTP");
  const markup = `<img src=x onerror=alert(1)><b>${"w".repeat(200)}</b>`;
  await say(ada, markup);

  const guest = await visit(t, origin, 320);
  const message = guest.getByRole("log", { name: "Messages" }).getByRole("listitem");
  assert.deepEqual(await message.waitFor().then(() => message.locator("*").allTextContents()), ["ada", markup]);
  assert.equal(await guest.evaluate(() => document.documentElement.scrollWidth), 320);

  // A datagram may be lost, so both keep moving.
  const cursors = [guest.locator(".cursor", { hasText: "ada" }), ada.locator(".cursor", { hasText: "guest 2" })];
  for (let x = 10; !((await cursors[0].count()) && (await cursors[1].count())); x = 30 - x) {
    await ada.getByRole("application").hover({ position: { x, y: 10 } });
    await guest.getByRole("application").press("ArrowLeft");
  }

  await ada.getByRole("button", { name: "Sign out" }).press("Enter");
  await ada.getByText("You are guest 1").waitFor();
  await cursors[0].waitFor({ state: "detached" });
  await guest.close();
  await cursors[1].waitFor({ state: "detached" });
});

it("a sign-in outlasts a reload, and a sign-out does too", async (t) => {
  const { origin } = await serve(t, "--listen", "127.0.0.1:0");
  const page = await visit(t, origin);
  await signIn(page, "WebSocket");
  await page.reload();
  assert.equal(await page.getByText("You are").innerText(), "You are ada");
  await page.getByRole("button", { name: "Sign out" }).click();
  await page.getByText("You are guest").waitFor();
  await page.reload();
  await page.getByText("You are guest").waitFor();
});

it("signing out leaves no session of an earlier sign-in", async (t) => {
  const { origin } = await serve(t, "--listen", "127.0.0.1:0");
  const page = await visit(t, origin);
  const me = () => page.evaluate(async () => (await fetch("/api/me")).status);
  await signIn(page, "HTTP");
  assert.equal(await me(), 200);
  await signIn(page, "WebTransport");
  await page.getByRole("button", { name: "Sign out" }).click();
  await page.getByText("You are guest").waitFor();
  assert.equal(await me(), 403);
});

it("every tab posts under the name that it shows", async (t) => {
  const { origin } = await serve(t, "--listen", "127.0.0.1:0");
  const first = await visit(t, origin);
  await signIn(first, "HTTP");
  const second = await openTab(first.context(), origin);
  await signIn(second, "HTTP");
  await first.getByText("You are ada").waitFor();
  await say(first, "still here");
  assert.equal(await authorOf(second, "still here"), "ada");

  // The session ends without either page's doing.
  await second.evaluate(() => fetch("/api/logout", { method: "POST" }).then(() => {}));
  for (const page of [first, second]) await page.getByText("You are guest").waitFor();
});

it("an outage is plain to see, and after a restart every transport returns", async (t) => {
  const { origin, port, kill } = await serve(t, "--listen", "127.0.0.1:0");
  const page = await visit(t, origin);
  await kill();
  const banner = page.getByRole("alert").filter({ hasText: "Disconnected" });
  await banner.waitFor();
  await serve(t, "--listen", `127.0.0.1:${port}`);
  for (const label of LABELS) await page.getByRole("radio", { name: new RegExp(`^${label} ?connected`) }).waitFor();
  await page.getByText("Datagrams over WebTransport").waitFor({ timeout: 60_000 });
  await banner.waitFor({ state: "hidden" });
});

it("a message that is lost in an outage comes back as a draft, and its notice goes", async (t) => {
  const { origin, port, child, kill } = await serve(t, "--listen", "127.0.0.1:0");
  const context = await profile(t);
  // The loss of a WebSocket is noticed at once.
  await context.addInitScript("delete globalThis.WebTransport");
  const page = await context.newPage();
  await page.goto(origin);
  await page.getByText("You are guest").waitFor();
  child.kill("SIGSTOP");
  await say(page, "anyone?");
  await kill();
  await page.locator("#problem:not(:empty)").waitFor();
  assert.equal(await page.getByPlaceholder("Say something").inputValue(), "anyone?");
  await serve(t, "--listen", `127.0.0.1:${port}`);
  await page.locator("#problem:empty").waitFor({ state: "attached" });
});

it("a slow server gets each form once, and its answer spares the next draft", async (t) => {
  const { origin, child } = await serve(t, "--listen", "127.0.0.1:0");
  const page = await visit(t, origin);
  await page.getByText("5 of 5 attempts left").waitFor();
  child.kill("SIGSTOP");
  for (let presses = 0; presses < 2; presses++) await page.getByLabel("Password").press("Enter");
  await say(page, "first");
  await page.keyboard.press("Enter");
  await page.getByPlaceholder("Say something").fill("second");
  child.kill("SIGCONT");
  await page.locator("#messages li").first().waitFor();
  await page.keyboard.press("Enter");
  await authorOf(page, "second");
  assert.deepEqual(await page.locator("#messages span").allTextContents(), ["first", "second"]);
  await page.getByText("4 of 5 attempts left").waitFor();
  assert.equal(await page.locator("#attempts li").count(), 1);
});

it("a cursor is whole in every corner", async (t) => {
  const { origin } = await serve(t, "--listen", "127.0.0.1:0");
  const page = await visit(t, origin);
  await page.emulateMedia({ reducedMotion: "reduce" });
  const board = page.getByRole("application");
  for (const key of ["ArrowRight", "ArrowDown", "ArrowLeft", "ArrowUp"]) {
    for (let presses = 0; presses < 25; presses++) await board.press(key);
    const [outer, inner] = [await board.boundingBox(), await page.locator(".cursor").boundingBox()];
    assert.ok(outer && inner);
    const [left, top] = [inner.x - outer.x, inner.y - outer.y];
    const margins = [left, top, outer.width - inner.width - left, outer.height - inner.height - top];
    assert.ok(Math.min(...margins) > -1, `${key}: ${margins.join()}`);
  }
});

it("a phone shows the result of signing in", async (t) => {
  const { origin } = await serve(t, "--listen", "127.0.0.1:0");
  const page = await visit(t, origin, 375, 667);
  await page.getByRole("button", { name: "Sign in" }).click();
  for (const shown of [page.getByText("Wrong user or password"), page.getByRole("button", { name: "Sign in" })]) {
    const box = await shown.boundingBox();
    assert.ok(box && box.y >= 0 && box.y + box.height <= 667, JSON.stringify(box));
  }
});

it("whoever signs in can open the console, and ban and let in an address", async (t) => {
  const { origin } = await serve(t, "--listen", "127.0.0.1:0");
  const page = await visit(t, origin);
  await signIn(page, "HTTP");
  await page.getByRole("link", { name: "console" }).click();
  await page.getByRole("combobox", { name: "Policy" }).selectOption("auth/login");
  await page.getByLabel("Address").fill("127.0.0.1");
  await page.keyboard.press("Enter");
  await page.getByText("4 of 5 left").waitFor();
  const guess = async () => (await fetch(`${origin}/api/login?user=ada&password=guess`, { method: "POST" })).status;
  for (const [action, status] of Object.entries({ Ban: 403, Lift: 401 })) {
    await page.locator("#found").getByRole("button", { name: action }).click();
    await page.getByRole("dialog").getByRole("button", { name: action }).click();
    await page.getByRole("dialog").waitFor({ state: "hidden" });
    assert.equal(await guess(), status);
  }
});
