// What the tests of the hooks use inside a page. Vite serves it from an application's directory.

import * as Query from "@tanstack/react-query";
import * as React from "react";
import { flushSync } from "react-dom";
import { createRoot } from "react-dom/client";
import { Client } from "wrpc";
import { createQueries } from "wrpc/query";
import { createHooks } from "wrpc/react";

/** @param {import("wrpc").Options} [options] */
const open = (options) =>
  new Client("/api", { timeout: 60_000, connectTimeout: 30_000, firstBackoff: 50, longestBackoff: 200, ...options });
const client = open();
const ClientContext = React.createContext(client);
const cache = new Query.QueryClient();

/** @param {() => unknown} holds */
async function until(holds) {
  while (!(await holds())) await new Promise((resolve) => setTimeout(resolve, 10));
}

/**
 * Renders a hook under `StrictMode`, and keeps what it gave in every render, also those that are not committed.
 * @template T @param {(props: any) => T} useHook @param {object} [first]
 */
function mount(useHook, first) {
  /** @type {T[]} */
  const renders = [];
  /** @type {unknown[]} */
  const thrown = [];
  const root = createRoot(document.createElement("div"), { onUncaughtError: (error) => void thrown.push(error) });
  const Probe = (/** @type {object} */ props) => (renders.push(useHook(props)), null);

  /** @param {{ using?: Client, mode?: "hidden" | "visible" } & Record<string, unknown>} props */
  function render({ using = client, mode = "visible", ...props } = {}) {
    const probe = React.createElement(React.Activity, { mode, children: React.createElement(Probe, props) });
    const queries = React.createElement(Query.QueryClientProvider, { client: cache }, probe);
    const clients = React.createElement(ClientContext, { value: using }, queries);
    flushSync(() => root.render(React.createElement(React.StrictMode, null, clients)));
  }
  render({ ...first });

  /** Waits for a render that passes the check. @param {(last: T) => unknown} holds */
  async function rendered(holds) {
    await until(() => holds(renders[renders.length - 1]));
    return renders[renders.length - 1];
  }
  return { renders, thrown, render, rendered, unmount: () => root.unmount() };
}

/** Has the server drop the connection, and waits for the next. */
async function reconnect(dropped = client) {
  const lost = new Promise((resolve) => dropped.onState(resolve));
  await Promise.all([lost, dropped.call("lab/kick").catch(() => {})]);
  await dropped.connected();
}

/** The options that collect every value. */
const ALL = { initial: [], reduce: (/** @type {any[]} */ all, /** @type {any} */ value) => [...all, value] };

const hooks = createHooks(React, () => React.useContext(ClientContext));
export const kit = { ...hooks, Query, api: createQueries(client), client, open, mount, until, reconnect, ALL };
Object.assign(globalThis, { kit });
