// Options for TanStack Query 5, in React or any other framework.

import type { CallError, CallName, CallOptions, Client, Input, Part, Shape } from "./wrpc.js";

type Args<Api extends Shape, Method> = Part<Part<Api["calls"], Method & string>, "args">;
type Result<Api extends Shape, Method> = Part<Part<Api["calls"], Method & string>, "result">;
type Cached<Value> = [Value] extends [void] ? (0 extends 1 & Value ? any : null) : Value;

/** What `useQuery`, `fetchQuery` and their like take. Spread it to add or replace options. */
export interface QueryOptions<Data, Failure> {
  queryKey: readonly unknown[];
  /** Cancelling the query cancels the call. A procedure that returns nothing gives `null`. */
  queryFn: (context: { signal: AbortSignal }) => Promise<Data>;
  /** Tries three more times after a timeout or a 5xx, and never after a refusal. */
  retry: (failures: number, error: Failure) => boolean;
  /** Never set. TanStack Query infers the error's type from it. */
  throwOnError?: (error: Failure) => boolean;
}

/** What `useMutation` takes. Spread it to add options. */
export interface MutationOptions<Variables, Data, Failure> {
  mutationKey: readonly unknown[];
  mutationFn: (args: Variables) => Promise<Data>;
  /** Never set. TanStack Query infers the error's type from it. */
  throwOnError?: (error: Failure) => boolean;
}

export interface Queries<Api extends Shape> {
  /** The options of a query that calls a procedure. Its key is made of the name, the arguments and any `meta`. */
  queryOptions<Method extends CallName<Api["calls"]>>(
    method: Method,
    ...input: Input<Args<Api, Method>, [options?: Omit<CallOptions, "signal" | "cookie">]>
  ): QueryOptions<Cached<Result<Api, Method>>, CallError<Api, Method>>;

  /** The options of a mutation whose variables are a procedure's arguments. One of them may be a file. */
  mutationOptions<Method extends CallName<Api["calls"]>>(
    method: Method,
    options?: CallOptions,
  ): MutationOptions<
    {} extends Args<Api, Method> ? Args<Api, Method> | void : Args<Api, Method>,
    Result<Api, Method>,
    CallError<Api, Method>
  >;

  /** The key of a query. With only some of the arguments, or none, it is a filter that matches all such queries. */
  queryKey<Method extends CallName<Api["calls"]>>(
    method: Method,
    args?: Partial<Args<Api, Method>>,
  ): readonly unknown[];
}

/** Describes a client's procedures as queries and mutations. Clear the cache when another user signs in. */
export function createQueries<Api extends Shape>(client: Client<Api>): Queries<Api>;

export {};
