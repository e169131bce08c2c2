// The npm package, as an application meets it: installed, type-checked and bundled.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { build } from "vite";
import { MODULES, PACKAGE, project, runIn } from "./project.js";
import { it, profile, serve } from "./support.js";

const WITHOUT_DOM = { strict: true, noEmit: true, module: "nodenext", lib: ["es2022"], types: ["node"] };

for (const source of /** @type {const} */ (["path", "tarball"])) {
  it(`from a ${source}, every entry point loads, and its types need no DOM`, async (t) => {
    const { root, remove } = await project(source, {
      "tsconfig.json": JSON.stringify({ compilerOptions: WITHOUT_DOM, files: ["main.ts"] }),
      "main.ts": `
        import { connect, type Client } from "wrpc";
        import { ws } from "wrpc/core";
        import { createQueries } from "wrpc/query";
        import type { Hooks } from "wrpc/react";
        const client: Client = await connect("http://localhost/api", { transports: [ws, "sse"], credentials: "omit" });
        createQueries(client).queryOptions("a/b").queryKey satisfies readonly unknown[];
        (await client.download("a/b")).status satisfies number;
        // @ts-expect-error: no such hook
        type Missing = Hooks<any>["useNothing"];`,
      "main.js": `
        for (const entry of ["", "/core", "/query", "/react"]) {
          console.log(...Object.keys(await import("wrpc" + entry)));
        }`,
    });
    t.after(remove);
    assert.deepEqual((await runIn(root, process.execPath, "main.js")).stdout.trim().split("\n"), [
      "Client WrpcError connect",
      "Client WrpcError connect http sse webrtc webtransport ws",
      "createQueries",
      "createHooks",
    ]);
    await runIn(root, join(MODULES, ".bin/tsc"));
  });
}

it("it has the crate's version and licence", async () => {
  const read = (/** @type {string} */ path) => readFile(join(PACKAGE, path), "utf8");
  const { version } = JSON.parse(await read("package.json"));
  assert.equal(version, /^version = "(.*)"/m.exec(await read("../../Cargo.toml"))?.[1]);
  assert.equal(await read("LICENSE"), await read("../../LICENSE"));
});

/** A text that only this transport's code holds. */
const MARKS = {
  http: "takesBatches:",
  ws: "wrpc.bearer.",
  sse: "text/event-stream",
  webtransport: "serverCertificateHashes",
  webrtc: "RTCPeerConnection",
};

it("a bundle holds only the transports that it imports, and works", async (t) => {
  const [{ root, write, remove }, { origin }, context] = await Promise.all([project("tarball"), serve(t), profile(t)]);
  t.after(remove);
  const page = await context.newPage();
  await page.goto(origin);

  /** @param {string} imports @param {string} transport */
  async function bundle(imports, transport) {
    const client = `connect("/api", { transports: [${transport}], connectTimeout: 30000 })`;
    await write({ "main.js": `import ${imports}; globalThis.called = ${client}.then((it) => it.call("lab/caller"));` });
    const options = { write: false, rolldownOptions: { input: join(root, "main.js") } };
    /** @type {any} */
    const built = await build({ root, configFile: false, logLevel: "silent", build: options });
    /** @type {string} */
    const code = built.output[0].code;
    t.diagnostic(`${imports}: ${code.length} bytes`);
    const used = await page.evaluate(`(() => { ${code} })(), called.then((caller) => caller.transport)`);
    return { used, held: Object.entries(MARKS).flatMap(([name, mark]) => (code.includes(mark) ? [name] : [])) };
  }

  assert.deepEqual(await bundle('{ connect } from "wrpc"', '"ws"'), { used: "ws", held: Object.keys(MARKS) });
  for (const name of Object.keys(MARKS)) {
    const held = name === "webrtc" ? ["ws", "sse", name] : [name];
    assert.deepEqual(await bundle(`{ connect, ${name} } from "wrpc/core"`, name), { used: name, held });
  }
  await assert.rejects(bundle('{ connect } from "wrpc/core"', '"ws"'), /the transports that "wrpc\/core" exports/);
});
