// Options for TanStack Query. They are plain objects, so nothing of it is imported. query.d.ts describes them.

import { keyOf } from "./src/key.js";

/**
 * @import { Queries } from "./query.js"
 * @import { AnyApi, Client } from "./wrpc.js"
 */

/** TanStack Query's own default. */
const RETRIES = 3;

/** @param {Client} client @returns {Queries<AnyApi>} */
export function createQueries(client) {
  return {
    queryKey: (method, args) => queryKey(method, args),
    queryOptions: (method, ...[args, options]) => ({
      queryKey: queryKey(method, args, options?.meta),
      // TanStack Query takes `undefined` for a mistake.
      queryFn: async ({ signal }) => (await client.call(method, args, { ...options, signal })) ?? null,
      // The same call would be refused again, and would count against the same limit.
      retry: (failures, { code }) => failures < RETRIES && (code >= 500 || code === 408),
    }),
    mutationOptions: (method, options) => ({
      mutationKey: [method],
      mutationFn: (args) => client.call(method, args, options),
    }),
  };
}

/** @param {string} method @param {unknown} args @param {unknown} [meta] */
function queryKey(method, args, meta) {
  const parts = [keyOf(args), keyOf(meta)];
  while (parts.at(-1) === "{}") parts.pop();
  return [method, ...parts.map((part) => JSON.parse(part))];
}
