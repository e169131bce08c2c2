// The hooks and the queries under StrictMode, with the package installed from a path and served by Vite.

import assert from "node:assert/strict";
import { mkdtemp, readFile } from "node:fs/promises";
import { join } from "node:path";
import { after } from "node:test";
import { develop, project } from "./project.js";
import { it, profile, serve, upTo } from "./support.js";

const { root, remove } = await project("path", {
  "index.html": '<!doctype html><script type="module" src="/main.js"></script>',
  "main.js": await readFile(new URL("react-page.js", import.meta.url), "utf8"),
});
after(remove);

/**
 * A test whose script runs in the page, where React must complain of nothing.
 * @param {string} name @param {(kit: typeof import("./react-page.js").kit) => Promise<unknown>} script
 * @param {unknown} expected
 */
function inPage(name, script, expected) {
  it(name, async (t) => {
    const server = await serve(t, `files=${await mkdtemp(join(root, "files-"))}`);
    const page = await (await profile(t)).newPage();
    /** @type {string[]} */
    const complaints = [];
    page.on("console", (message) => {
      if (message.type() === "error" && !message.location().url.endsWith(".ico")) complaints.push(message.text());
    });
    await page.goto(await develop(t, root, { target: server.origin, ws: true }));
    assert.deepEqual(await page.evaluate(`kit.client.connected().then(() => (${script})(kit))`), expected);
    assert.deepEqual(complaints, []);
  });
}

inPage(
  "a subscription opens once, and every value is reduced and reported once",
  async ({ mount, useSubscription, ALL }) => {
    /** @type {number[]} */
    const reported = [];
    const { rendered, renders } = mount(() => ({
      // Its limit lets it open once in a second.
      rare: useSubscription("lab/rare"),
      count: useSubscription("lab/count", { to: 200 }, { ...ALL, onData: (value) => reported.push(value) }),
    }));
    const { count, rare } = await rendered((it) => it.count.status === "ended" && it.rare.status !== "pending");
    return [renders[0].count.status, renders[0].count.data, count.data, reported, rare.status];
  },
  ["pending", [], upTo(200), upTo(200), "active"],
);

inPage(
  "arguments compare by value, and no render mixes new ones with old data",
  async ({ mount, useSubscription, client }) => {
    const { render, rendered, renders } = mount(
      ({ args }) => ({ prompt: args.prompt, ...useSubscription("lab/chat", args) }),
      { args: { prompt: "a" } },
    );
    await rendered(({ data }) => data === "a");
    render({ args: { prompt: "a", unset: undefined } });
    const kept = renders.at(-1)?.status;
    // Only one may be open, so each also shows that the last was closed.
    for (const prompt of ["b", "c", "a"]) render({ args: { prompt } });
    const again = renders.at(-1)?.status;
    await client.call("lab/counts");
    const { status } = await rendered((it) => it.status !== "pending");
    return [kept, again, status, renders.filter(({ prompt, data }) => data !== undefined && data !== prompt)];
  },
  ["active", "pending", "active", []],
);

inPage(
  "disabling and unmounting unsubscribe",
  async ({ mount, useSubscription, client }) => {
    const isFree = async () => {
      const chat = client.subscribe("lab/chat", { prompt: "other" });
      return chat.next().then(
        () => (chat.close(), true),
        () => false,
      );
    };
    const { render, rendered, renders, unmount } = mount(
      ({ enabled }) => useSubscription("lab/chat", { prompt: "a" }, { enabled }),
      { enabled: false },
    );
    const steps = [];
    for (const enabled of [false, true, false, true]) {
      render({ enabled });
      await rendered(({ status }) => status !== "pending");
      steps.push(`${renders.at(-1)?.status} ${await isFree()}`);
    }
    unmount();
    return [...steps, await isFree()];
  },
  ["idle true", "active false", "idle true", "active false", true],
);

inPage(
  "over a reconnect, tracked values resume, the latest value goes on, and a reduced one fails until it restarts",
  async ({ mount, useSubscription, useConnectionState, reconnect, ALL }) => {
    const { rendered } = mount(() => ({
      state: useConnectionState(),
      tracked: useSubscription("lab/count", { to: 60, pause: 20 }, ALL),
      latest: useSubscription("lab/connection"),
      reduced: useSubscription("lab/connection", {}, ALL),
    }));
    const before = await rendered((it) => it.tracked.data.length > 0 && it.latest.data && it.reduced.data.length > 0);
    await reconnect();
    const later = await rendered((it) => it.tracked.status === "ended" && it.latest.data !== before.latest.data);
    later.reduced.restart();
    const { reduced } = await rendered((it) => it.reduced.status === "active");
    const isNewState = later.state !== before.state && later.state.status === "connected";
    const failed = [later.reduced.error?.reason, later.reduced.data.length];
    return [later.tracked.data, later.latest.status, failed, reduced.data.join() === later.latest.data, isNewState];
  },
  [upTo(60), "active", ["interrupted", 1], true, true],
);

inPage(
  "the server's error is the hook's, and a callback's goes to an error boundary",
  async ({ mount, useSubscription, until }) => {
    const { data, error } = await mount(() => useSubscription("lab/untracked", { to: 2 })).rendered((it) => it.error);
    const { thrown } = mount(() => useSubscription("lab/connection", {}, { onData: () => JSON.parse("{") }));
    await until(() => thrown.length);
    return [data, error?.code, thrown.map((it) => it instanceof SyntaxError)];
  },
  [2, 410, [true]],
);

inPage(
  "an Activity that is shown again repeats no value",
  async ({ mount, useSubscription, ALL }) => {
    const { render, rendered, renders } = mount(() => useSubscription("lab/count", { to: 3 }, ALL));
    await rendered(({ status }) => status === "ended");
    render({ mode: "hidden" });
    renders.length = 0;
    render();
    await rendered(() => renders.some(({ status }) => status === "pending"));
    return (await rendered(({ status }) => status === "ended")).data;
  },
  [1, 2, 3],
);

inPage(
  "events reach the latest listener once, and the hooks follow a new client",
  async ({ mount, useEvent, useSubscription, client, open, reconnect }) => {
    /** @type {string[]} */
    const heard = [];
    const useBoth = (/** @type {{ tag: string }} */ { tag }) => {
      useEvent("lab/noted", (text) => heard.push(tag + text));
      return useSubscription("lab/connection").data;
    };
    const { render, rendered, unmount } = mount(useBoth, { tag: "a" });
    const note = (/** @type {string} */ text, from = client) =>
      from.call("lab/repeat", { text, times: 1, emits: true });
    await note("1");
    render({ tag: "b" });
    await reconnect();
    await note("2");
    const [first, using] = [await rendered(Boolean), open()];
    render({ tag: "c", using });
    await Promise.all([note("3"), note("4", using)]);
    const isNew = first !== (await rendered(Boolean));
    unmount();
    await note("5", using);
    return [heard, isNew];
  },
  [["a1", "b2", "c4"], true],
);

inPage(
  "presence follows joins, updates and leaves, and is right after a reconnect",
  async ({ mount, usePresence, client, open, reconnect }) => {
    const { render, rendered, renders } = mount(({ room }) => usePresence("lab/presence", { room }), { room: "a" });
    /** @param {string} names */
    const shows = (names) => rendered(({ members }) => String(members.map(({ data }) => data).sort()) === names);
    const [ada, bob] = [open(), open()];
    await ada.call("lab/track", { room: "a", name: "ada" });
    await shows("ada");
    await bob.call("lab/track", { room: "a", name: "bob" });
    await shows("ada,bob");
    await bob.call("lab/track", { room: "a", name: "rob" });
    await shows("ada,rob");
    await bob.close();
    await shows("ada");
    // The client tracks on one connection only, so the list that follows the reconnect lacks it.
    await client.call("lab/track", { room: "a", name: "me" });
    await shows("ada,me");
    await reconnect();
    const { status } = await shows("ada");
    render({ room: "b" });
    return [status, renders.at(-1)?.status, renders.at(-1)?.members];
  },
  ["active", "pending", []],
);

inPage(
  "a query gives results and errors, and is cancelled with its component",
  async ({ mount, Query, api, client, until }) => {
    const { rendered } = mount(() => ({
      echo: { ...Query.useQuery(api.queryOptions("lab/echo", { value: 2n ** 63n })) },
      refused: { ...Query.useQuery(api.queryOptions("lab/answerWith", { status: 404, fails: true })) },
    }));
    const { echo, refused } = await rendered((it) => it.echo.data && it.refused.error);
    const counts = await client.call("lab/counts");
    const { unmount } = mount(() => Query.useQuery(api.queryOptions("lab/hang")));
    await client.call("lab/counts");
    unmount();
    await until(async () => (await client.call("lab/counts")).cancelled > counts.cancelled);
    return [echo.data, refused.error?.code, refused.failureCount];
  },
  [2n ** 63n, 404, 1],
);

inPage(
  "a mutation uploads a file, with progress",
  async ({ mount, Query, api, client }) => {
    let sent = 0;
    const options = api.mutationOptions("files/put", { onProgress: ({ loaded }) => (sent = loaded) });
    await mount(() => Query.useMutation(options)).renders[0].mutateAsync({ name: "a", file: new File(["hello"], "a") });
    return [sent, await (await client.download("files/get", { name: "a" })).text()];
  },
  [5, "hello"],
);
