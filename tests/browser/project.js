// An application's directory outside the checkout, with the package installed as its users install it.

import { execFile } from "node:child_process";
import { mkdir, mkdtemp, realpath, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { createServer } from "vite";

/**
 * @import { TestContext } from "node:test"
 * @import { ProxyOptions } from "vite"
 */

export const PACKAGE = fileURLToPath(new URL("../../wrpc/browser", import.meta.url));
export const MODULES = fileURLToPath(new URL("../node_modules", import.meta.url));
/** The application's other dependencies, which are linked from those of the tests. */
const BORROWED = ["react", "react-dom", "@tanstack/react-query", "@types/node", "@types/react"];

/** Gives what the program printed, and fails with that. @param {string} cwd @param {string[]} command */
export function runIn(cwd, ...[program, ...args]) {
  const running = promisify(execFile)(program, args, { cwd, timeout: 80_000 });
  return running.catch((error) => Promise.reject(new Error(`${error.message}\n${error.stdout}`)));
}

/** @param {"path" | "tarball"} source @param {Record<string, string>} files */
export async function project(source, files = {}) {
  const root = await realpath(await mkdtemp(join(tmpdir(), "wrpc-app-")));
  /** @param {Record<string, string>} texts */
  const write = (texts) => Promise.all(Object.entries(texts).map(([name, text]) => writeFile(join(root, name), text)));
  /** @param {string[]} args */
  const npm = (...args) => runIn(root, "npm", ...args, "--offline", "--no-audit", "--cache", join(root, ".npm"));

  await write({ "package.json": '{ "type": "module" }', ...files });
  await npm("install", source === "path" ? PACKAGE : `./${(await npm("pack", PACKAGE)).stdout.trim()}`);
  for (const name of BORROWED) {
    const link = join(root, "node_modules", name);
    await mkdir(dirname(link), { recursive: true });
    await symlink(join(MODULES, name), link);
  }
  return { root, write, remove: () => rm(root, { recursive: true, force: true, maxRetries: 3 }) };
}

/**
 * Runs Vite's development server until the test ends, and gives its origin.
 * @param {TestContext} t @param {string} root @param {string | ProxyOptions} api @param {number} [port]
 */
export async function develop(t, root, api, port = 0) {
  const server = { host: "127.0.0.1", port, strictPort: true, proxy: { "/api": api } };
  const vite = await createServer({ root, server, configFile: false, logLevel: "silent" });
  t.after(() => vite.close());
  await vite.listen();
  return new URL(String(vite.resolvedUrls?.local[0])).origin;
}
