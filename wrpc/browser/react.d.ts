// Hooks for React 18 and later.

import type { CallError, Client, EventName, Input, Name, Part, Shape, State, SubscribeOptions } from "./wrpc.js";

type Args<Api extends Shape, Method> = Part<Part<Api["subscriptions"], Method & string>, "args">;
type Data<Api extends Shape, Method> = Part<Part<Api["subscriptions"], Method & string>, "data">;

/** The part of React that the hooks use. */
export interface ReactHooks {
  useCallback<T extends Function>(callback: T, dependencies: readonly unknown[]): T;
  useEffect(effect: () => void | (() => void), dependencies?: readonly unknown[]): void;
  useInsertionEffect(effect: () => void): void;
  useMemo<T>(compute: () => T, dependencies: readonly unknown[]): T;
  useRef<T>(initial: T): { current: T };
  useState<T>(initial: T): [T, (next: T | ((last: T) => T)) => void];
  useSyncExternalStore<T>(subscribe: (changed: () => void) => () => void, get: () => T, getOnServer: () => T): T;
}

export interface SubscriptionOptions<Value> extends Omit<SubscribeOptions, "signal" | "allowGaps"> {
  /** Whether to subscribe (yes). */
  enabled?: boolean;
  /** Is called with every value, even where React renders only the last of several. */
  onData?: (value: Value) => void;
  /**
   * Whether to start afresh where values without event ids may have been lost, instead of failing with `interrupted`.
   * It is on unless there is a `reduce` or an `onData`.
   */
  allowGaps?: boolean;
}

export interface ReduceOptions<Value, Result> extends SubscriptionOptions<Value> {
  /** What `data` is before the first value. */
  initial: Result;
  /** Makes the next `data`, once for every value. It must not change the last one. */
  reduce: (data: Result, value: Value) => Result;
}

export interface SubscriptionState<Result, Failure> {
  /** The latest value, or what `reduce` has made. It stays after the end, and after an error. */
  data: Result;
  /** It is `"idle"` unless enabled, and `"pending"` until the first value. A reconnect does not change it. */
  status: "idle" | "pending" | "active" | "ended" | "error";
  error: Failure | undefined;
  /** Subscribes again, from the start. */
  restart: () => void;
}

/** A value of the stream that `watch_presence` returns on the server. */
export type PresenceEvent<Member> =
  | { type: "list"; members: Member[] }
  | { type: "join" | "update"; member: Member }
  | { type: "leave"; id: string };

type MemberIn<Event> = Event extends { members: (infer Member)[] } ? Member : never;
type PresenceName<Api extends Shape> = {
  [Method in Name<Api["subscriptions"]>]: Data<Api, Method> extends PresenceEvent<{ id: string }> ? Method : never;
}[Name<Api["subscriptions"]>];

export type PresenceOptions = Pick<SubscriptionOptions<unknown>, "enabled" | "meta" | "waitOutRefusals">;

export interface PresenceState<Member, Failure> extends Omit<SubscriptionState<unknown, Failure>, "data"> {
  /** Who is in the room. It is empty unless `status` is `"active"`, and `id` serves as a member's key. */
  members: Member[];
}

export interface Hooks<Api extends Shape> {
  /**
   * Follows a subscription while the component is mounted. It starts afresh when the arguments, `meta` or the client
   * change, and arguments are compared by value. Tracked values resume after a reconnect with no gap or duplicate.
   */
  useSubscription<Method extends Name<Api["subscriptions"]>, Result>(
    method: Method,
    args: Args<Api, Method>,
    options: ReduceOptions<Data<Api, Method>, Result>,
  ): SubscriptionState<Result, CallError<Api, Method>>;
  useSubscription<Method extends Name<Api["subscriptions"]>>(
    method: Method,
    ...input: Input<Args<Api, Method>, [options?: SubscriptionOptions<Data<Api, Method>>]>
  ): SubscriptionState<Data<Api, Method> | undefined, CallError<Api, Method>>;

  /** Follows a subscription that returns a room's presence. After a reconnect it takes the new list. */
  usePresence<Method extends PresenceName<Api>>(
    method: Method,
    ...input: Input<Args<Api, Method>, [options?: PresenceOptions]>
  ): PresenceState<unknown extends Data<Api, Method> ? any : MemberIn<Data<Api, Method>>, CallError<Api, Method>>;

  /** Listens to the server's events of one kind while the component is mounted. The listener may change freely. */
  useEvent<Event extends EventName<Api["serverEvents"]>>(
    name: Event,
    listener: (data: Part<Part<Api["serverEvents"], Event>, "data">) => void,
  ): void;

  /** The client's `state`. */
  useConnectionState(): State;
}

/**
 * Makes the hooks of a client. If the application replaces its client, pass a hook that returns the present one.
 *
 * React is passed in, as `import * as React from "react"`, because a package that is installed from a path is a link,
 * from which an import would find another copy of React or none.
 */
export function createHooks<Api extends Shape>(
  React: ReactHooks,
  client: Client<Api> | (() => Client<Api>),
): Hooks<Api>;

export {};
