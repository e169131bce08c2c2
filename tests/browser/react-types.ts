// Right and wrong uses of the hooks and the queries. `npm run check` in tests/ checks this file, and nothing runs it.

import { QueryClient, queryOptions, useMutation, useQuery, useSuspenseQuery } from "@tanstack/react-query";
import * as React from "react";
import { Client, type WrpcError } from "wrpc";
import { createQueries } from "wrpc/query";
import { createHooks } from "wrpc/react";

type ShopError =
  | { code: 409; message: string; details: { reason: "sold_out"; left: number } }
  | { code: 403; message: string; details: { reason: "not_a_member" } };
type Visitor = { id: string; user: string | null; data: { x: number } };
type VisitorEvent =
  | { type: "list"; members: Visitor[] }
  | { type: "join"; member: Visitor }
  | { type: "update"; member: Visitor }
  | { type: "leave"; id: string };

interface Api {
  calls: {
    "shop/buy": { args: { item: string; count: number }; result: number; error: ShopError };
    "shop/clear": { args: Record<string, never>; result: void };
    "shop/photo": { args: { item: string }; result: Response };
  };
  subscriptions: {
    "shop/prices": { args: { item: string }; data: number; error: ShopError };
    "shop/visitors": { args: Record<string, never>; data: VisitorEvent };
  };
  clientEvents: {};
  serverEvents: { "shop/sold": { data: string; answer: never }; "shop/confirm": { data: string; answer: boolean } };
}

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
/** Compiles only if the value has exactly this type, which `any` has not. */
declare function exactly<Expected>(): <Got>(value: Got, ..._: Same<Got, Expected> extends true ? [] : [0]) => void;

const client = new Client<Api>("/api");
const api = createQueries(client);
const { useSubscription, usePresence, useEvent } = createHooks(React, client);
const order = { item: "pen", count: 1 };

export function Queries() {
  const { data, error } = useQuery(api.queryOptions("shop/buy", order));
  exactly<number | undefined>()(data);
  error satisfies WrpcError | null;
  if (error?.reason === "sold_out") exactly<number>()(error.details.left);
  if (error?.reason === "rate_limited") exactly<number | undefined>()(error.rateLimited?.retryAfterMs);
  // @ts-expect-error: a misspelt reason
  void (error?.reason === "soldout");
  // @ts-expect-error: a field of another variant
  if (error?.reason === "not_a_member") void error.details.left;

  const chosen = useQuery({ ...api.queryOptions("shop/buy", order), retry: false, select: (id) => id.toFixed() });
  exactly<string | undefined>()(chosen.data);
  if (chosen.error?.reason === "sold_out") exactly<number>()(chosen.error.details.left);
  exactly<null>()(useSuspenseQuery(api.queryOptions("shop/clear")).data);

  const cache = new QueryClient();
  exactly<number | undefined>()(cache.getQueryData(queryOptions(api.queryOptions("shop/buy", order)).queryKey));
  void cache.invalidateQueries({ queryKey: api.queryKey("shop/buy", { item: "pen" }) });

  // @ts-expect-error: its arguments are missing
  api.queryOptions("shop/buy");
  // @ts-expect-error: a download is no query
  api.queryOptions("shop/photo", { item: "pen" });
  // @ts-expect-error: no such argument
  api.queryKey("shop/buy", { items: "pen" });
}

export function Mutations() {
  const buy = useMutation({
    ...api.mutationOptions("shop/buy"),
    onSuccess: (id, { item }) => exactly<[number, string]>()([id, item] as [typeof id, typeof item]),
    onError: (error) => error.reason === "sold_out" && exactly<number>()(error.details.left),
  });
  buy.mutate(order);
  useMutation(api.mutationOptions("shop/clear")).mutate();
  // @ts-expect-error: its arguments are missing
  buy.mutate();
  // @ts-expect-error: not a number
  buy.mutate({ ...order, count: "1" });
}

export function Hooks() {
  const { data, error } = useSubscription("shop/prices", { item: "pen" }, { onData: (it) => exactly<number>()(it) });
  exactly<number | undefined>()(data);
  if (error?.reason === "sold_out") exactly<number>()(error.details.left);
  const all = useSubscription("shop/prices", order, { initial: [] as number[], reduce: (all, it) => [...all, it] });
  exactly<number[]>()(all.data);
  exactly<Visitor[]>()(usePresence("shop/visitors").members);
  useEvent("shop/sold", (item) => exactly<string>()(item));

  // @ts-expect-error: its arguments are missing
  useSubscription("shop/prices");
  // @ts-expect-error: a call is no subscription
  useSubscription("shop/buy", order);
  // @ts-expect-error: `reduce` needs `initial`
  useSubscription("shop/prices", order, { reduce: (sum: number, price: number) => sum + price });
  // @ts-expect-error: its values are not presence
  usePresence("shop/prices", order);
  // @ts-expect-error: an ask needs an answer
  useEvent("shop/confirm", () => {});
}

export function Replaceable() {
  const context = React.createContext(client);
  const hooks = createHooks(React, () => React.useContext(context));
  exactly<number | undefined>()(hooks.useSubscription("shop/prices", order).data);
}
