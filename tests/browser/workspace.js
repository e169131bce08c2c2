// examples/workspace, as a team of two uses it. With the argument `redis`, each of them is on another copy.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, readFile, readdir, rm } from "node:fs/promises";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { it, profile, serve, startRedis, upTo } from "./support.js";

/**
 * @import { AddressInfo, Socket } from "node:net"
 * @import { TestContext } from "node:test"
 * @import { Locator, Page } from "playwright-core"
 */

const PASSWORD = "correct horse battery";

it("a team works in the workspace", async (t) => {
  const data = await mkdtemp(join(tmpdir(), "wrpc-"));
  const isShared = process.argv[3] === "redis";
  delete process.env.REDIS_URL;
  if (isShared) process.env.REDIS_URL = (await startRedis(t)).url;
  const start = () => serve(t, "--listen", "127.0.0.1:0", "--data", data);
  const copies = await Promise.all(isShared ? [start(), start()] : [start()]);
  t.after(() => rm(data, { recursive: true, force: true, maxRetries: 3 }));
  const [east, west = east] = copies;
  const link = await startLink(t, west.port);
  const ada = await open(t, east.origin, { width: 1280, height: 860 });
  const bob = await open(t, link.origin, { width: 360, height: 740 });
  let key = "";
  /** Calls the second copy with Bob's API key. @param {string} route @param {object} [args] */
  const request = (route, args) => {
    const [method, path] = route.split(" ");
    const headers = { authorization: `Bearer ${key}`, "content-type": "application/json" };
    return fetch(`${west.origin}/api${path}`, { method, headers, body: JSON.stringify(args) });
  };
  /** @param {string} route @param {object} [args] */
  const refusal = async (route, args) => (await (await request(route, args)).json()).details?.reason;

  await t.test("signing up, with typed errors", async () => {
    await signUp(ada, "Ada");
    await shows(ada, "Start an organisation");
    assert.equal(await ada.evaluate(() => document.cookie), "");
    await submit(bob, "Sign in", { Name: "ada", Password: "a wrong guess" });
    await shows(bob, "Wrong name or password");
    await signUp(bob, " ADA");
    await shows(bob, "Someone is already called ada.");
    await submit(bob, "Sign up", { Name: "bob" });
    await shows(bob, "Start an organisation");
  });

  await t.test("a new member appears, and is online", async () => {
    await submit(ada, "Create", { Organisation: "Acme" });
    await submit(ada, "Add", { "New member": "eve" });
    await shows(ada, "Nobody has the name eve");
    await submit(ada, "Add", { "New member": "Bob" });
    await bob.getByRole("link", { name: "Acme" }).click();
    await ada.getByLabel("bob is online").waitFor();
    await bob.getByLabel("ada is online").waitFor();
  });

  await t.test("a call that fails is rolled back", async () => {
    await ada.getByLabel("Role of ada").selectOption("viewer");
    await shows(ada, "An organisation needs at least one owner");
    await ada.reload();
    assert.equal(await ada.getByLabel("Role of ada").inputValue(), "owner");
  });

  await t.test("an API key acts as its owner, and no further", async () => {
    await bob.getByRole("link", { name: "API keys" }).click();
    await ada.getByLabel("bob is online").waitFor({ state: "detached" });
    await submit(bob, "Create key", { Label: "Scripts" });
    key = await bob.locator("code b").innerText();
    assert.deepEqual(await (await request("GET /orgs")).json(), [{ id: 1, name: "Acme", role: "editor" }]);
    assert.equal(await refusal("POST /keys", { label: "Another" }), "missing_role");
    assert.equal(await refusal("PUT /orgs/1/members/bob", { role: "owner" }), "role_too_low");
    assert.equal(await refusal("DELETE /orgs/1/members/ada"), "role_too_low");
    await bob.getByRole("link", { name: "Acme" }).click();
  });

  await t.test("notes reach the team, as text", async () => {
    const body = "The venue is booked. We launch on 4 March at noon. <img src=x> Bring cake.";
    await submit(ada, "Post", { Title: "Plan", Note: body });
    await shows(bob, body);
    assert.equal(await refusal("DELETE /orgs/1/notes/1"), "role_too_low");
  });

  await t.test("a file goes up with progress, and comes down whole", async () => {
    const buffer = randomBytes(3 << 20);
    const resume = link.stallAfter(1 << 19);
    await bob.getByLabel("Attach a file").setInputFiles({ name: "Größe.html", mimeType: "text/html", buffer });
    await bob.locator('[aria-label="Upload"][value^="0."]').waitFor();
    resume();
    const attachment = ada.getByRole("link", { name: "Größe" });
    const [download] = await Promise.all([ada.waitForEvent("download"), attachment.click()]);
    assert.equal(download.suggestedFilename(), "Größe.html");
    assert.ok(buffer.equals(await readFile(await download.path())));
    assert.ok(await bob.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  });

  await t.test("nothing of one organisation is reached through another", async () => {
    const { notes } = await (await request("GET /orgs/1/notes")).json();
    assert.equal(await (await request("POST /orgs", { name: "Other" })).json(), 2);
    assert.equal(await refusal(`GET /orgs/2/files/${notes[0].files[0].id}`), "missing");
    assert.equal(await refusal("DELETE /orgs/2/notes/1"), "missing");
    assert.equal(await refusal("POST /orgs/2/notes/1/reminders", { seconds: 0 }), "missing");
    assert.equal(await refusal("POST /orgs/2/notes/1/files", {}), "missing");
    assert.equal((await readdir(join(data, "files"))).length, 1);
    for (const question of ["launch", '" OR NEAR(* launch', "?"]) {
      assert.match(await (await request("POST /orgs/2/answers", { question })).text(), /^event: end/);
    }
  });

  await t.test("writers take turns, and the list has pages", async () => {
    const posts = upTo(21).map((n) => request("POST /orgs/2/notes", { title: `${n}`, body: "Text" }));
    for (const { status } of await Promise.all(posts)) assert.equal(status, 201);
    const first = await (await request("GET /orgs/2/notes")).json();
    const second = await (await request(`GET /orgs/2/notes?before=${first.next}`)).json();
    assert.deepEqual([first.notes.length, second.notes.length, second.next], [20, 1, null]);
  });

  const reminded = Date.now();
  await ada.getByLabel("Remind").selectOption("in 5 seconds");

  await t.test("an answer quotes the notes, and costs its words", async () => {
    await submit(bob, "Ask", { Question: "When are we launching?" });
    await shows(bob, "993 of 1000 tokens left today");
    assert.equal(await bob.locator("blockquote").textContent(), "PlanWe launch on 4 March at noon. ");
    await submit(ada, "Ask", { Question: "What is the budget?" });
    await shows(ada, "No note says anything about that.");
  });

  await t.test("an answer that is stopped costs what was sent", async () => {
    await submit(ada, "Post", { Title: "Menu", Note: "spam ".repeat(200) });
    await shows(ada, "posted “Menu”");
    await submit(ada, "Ask", { Question: "spam" });
    await shows(ada.locator("blockquote"), "spam spam spam");
    await ada.getByRole("button", { name: "Stop" }).click();
    const spent = async () => 992 - (await (await request("GET /orgs/1/usage")).json()).remaining;
    await until(async () => (await spent()) >= 3);
    assert.ok((await spent()) < 150);
  });

  await t.test("a reminder comes when it is due", async () => {
    const entry = bob.getByRole("listitem").filter({ hasText: "ada reminds you of “Plan”" });
    const due = await entry.locator("time").getAttribute("datetime");
    assert.ok(Date.parse(due ?? "") - reminded >= 5000);
  });

  await t.test("the feed resumes on the first copy, with no gap or duplicate", async () => {
    const resume = link.moveTo(east.port);
    await shows(bob, "Offline");
    const before = await bob.locator(".feed li").elementHandles();
    await submit(ada, "Post", { Title: "Missed", Note: "Written while Bob was away" });
    await shows(ada, "posted “Missed”");
    resume();
    await shows(bob, "Written while Bob was away");
    await shows(bob, "posted “Missed”");
    assert.equal(await bob.locator(".feed li").count(), before.length + 1);
    // A subscription that started afresh would have replaced the entries.
    assert.ok(await before[0].evaluate((entry) => entry.isConnected));
    assert.deepEqual(await bob.locator(".feed li").allTextContents(), await ada.locator(".feed li").allTextContents());
    link.moveTo(west.port)();
  });

  await t.test("the operator lowers the quota in the console", async () => {
    assert.equal(await bob.getByText("Rate limits").count(), 0);
    await ada.getByText("Rate limits").click();
    await ada.getByRole("button", { name: "Override: tokens" }).click();
    await ada.getByRole("dialog").locator("[name=limit]").fill("5");
    await ada.getByRole("button", { name: "Save" }).click();
    await until(async () => (await (await request("GET /orgs/1/usage")).json()).limit === 5);
    await submit(bob, "Ask", { Question: "Is there cake?" });
    await shows(bob, "Rate limit exceeded");
    await ada.goBack();
  });

  await t.test("the API's documentation can call it", async () => {
    await bob.getByRole("link", { name: "API docs" }).click();
    const entry = bob.locator('[id="members/list"]');
    await entry.getByText("GET /api/orgs/{org}/members").click();
    await entry.getByRole("button").click();
    await shows(entry, '"reason": "not_a_member"');
    await submit(entry, "Call", { Arguments: '{"org": 1}' });
    await shows(entry, '"name": "ada"');
    await bob.goBack();
  });

  await t.test("a viewer cannot write", async () => {
    await bob.getByLabel("Title").waitFor();
    await ada.getByLabel("Role of bob").selectOption("viewer");
    await bob.getByLabel("Title").waitFor({ state: "detached" });
    assert.equal(await refusal("POST /orgs/1/notes", { title: "No", body: "No" }), "role_too_low");
  });

  await t.test("a member who is removed gets nothing more", async () => {
    const feed = await request("GET /orgs/1/activity");
    await ada.getByLabel("Remove bob").click();
    await shows(bob, "You are not a member of this organisation.");
    const events = await feed.text();
    assert.match(events, /"posted"[^]*event: error[^]*not_a_member/);
    assert.doesNotMatch(events, /"removed"/);
    assert.equal(await refusal("GET /orgs/1/notes"), "not_a_member");
  });

  await t.test("deleting a note deletes its files", async () => {
    await ada.getByRole("article").filter({ hasText: "The venue" }).getByText("Delete").click();
    await shows(ada, "deleted “Plan”");
    assert.deepEqual(await readdir(join(data, "files")), []);
  });

  await t.test("revoking a key, and signing out in every tab", async () => {
    await bob.getByRole("link", { name: "API keys" }).click();
    await bob.getByText("Revoke").click();
    await bob.getByText("Scripts").waitFor({ state: "detached" });
    assert.equal(await refusal("GET /orgs"), "session_expired");

    const tab = await ada.context().newPage();
    await tab.goto(west.origin);
    await shows(tab, "deleted “Plan”");
    await ada.getByText("Sign out").click();
    await shows(tab, "Welcome back");
  });
});

/** @param {TestContext} t @param {string} origin @param {{ width: number, height: number }} viewport */
async function open(t, origin, viewport) {
  const page = await (await profile(t, { viewport })).newPage();
  page.on("dialog", (dialog) => dialog.accept());
  await page.goto(origin);
  return page;
}

/** @param {Page | Locator} place @param {string} text */
function shows(place, text) {
  return place.getByText(text).waitFor();
}

/** @param {() => Promise<boolean>} holds */
async function until(holds) {
  for (let attempt = 0; !(await holds()); attempt++) {
    assert.ok(attempt < 200, `it stayed false: ${holds}`);
    await pause(50);
  }
}

/**
 * Fills the fields with these labels, and presses the button.
 * @param {Page | Locator} place @param {string} button @param {Record<string, string>} fields
 */
async function submit(place, button, fields) {
  for (const [label, value] of Object.entries(fields)) {
    await place.getByRole("textbox", { name: new RegExp(`^${label}`) }).fill(value);
  }
  await place.getByRole("button", { name: button, exact: true }).click();
}

/** @param {Page} page @param {string} name */
async function signUp(page, name) {
  await page.getByText("Create an account").click();
  await submit(page, "Sign up", { Name: name, Password: PASSWORD });
}

/** A TCP proxy that stands for a poor network and a load balancer. @param {TestContext} t @param {string} port */
async function startLink(t, port) {
  /** @type {Set<Socket>} */
  const sockets = new Set();
  let allowance = Infinity;
  let resumed = Promise.resolve();
  const server = createServer(async (near) => {
    sockets.add(near.on("error", () => {}));
    if (allowance <= 0) await resumed;
    const far = connect(Number(port), "127.0.0.1").on("error", () => near.destroy());
    far.pipe(near).on("close", () => far.destroy());
    near.on("data", (chunk) => {
      far.write(chunk);
      if ((allowance -= chunk.length) <= 0) void (near.pause(), resumed.then(() => near.resume()));
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const cut = () => sockets.forEach((socket) => socket.destroy());
  t.after(() => (server.close(), cut()));

  /** Stops after passing so many bytes to the server, and returns what lets it go on. @param {number} bytes */
  function stallAfter(bytes) {
    let resume = () => {};
    [allowance, resumed] = [bytes, new Promise((resolve) => (resume = resolve))];
    return () => ((allowance = Infinity), resume());
  }
  return {
    origin: `http://127.0.0.1:${/** @type {AddressInfo} */ (server.address()).port}`,
    stallAfter,
    /** Cuts all connections, and stalls the new ones on their way to another port. @param {string} next */
    moveTo: (next) => ((port = next), cut(), stallAfter(0)),
  };
}
