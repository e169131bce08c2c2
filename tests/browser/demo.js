// The demo's page, used as a visitor would.

import assert from "node:assert/strict";
import { it, profile, serve } from "./support.js";

const LABELS = ["HTTP", "WebSocket", "SSE", "WebTransport", "WebRTC"];

/** @param {import("node:test").TestContext} t @param {string} origin */
async function visit(t, origin, width = 1024) {
  const page = await (await profile(t, { viewport: { width, height: 800 } })).newPage();
  await page.goto(origin);
  await page.getByText("Datagrams over WebTransport").waitFor();
  return page;
}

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
  await ada.getByLabel("Password").fill("lovelace");
  await ada.keyboard.press("Enter");
  await ada.getByText("You are ada").waitFor();
  const markup = `<img src=x onerror=alert(1)><b>${"w".repeat(200)}</b>`;
  await ada.getByPlaceholder("Say something").fill(markup);
  await ada.keyboard.press("Enter");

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
});
