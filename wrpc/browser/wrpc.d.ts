// The types of wrpc's client, for browsers and Node. All times are in milliseconds.
// An integer that a `number` cannot hold exactly arrives as a `bigint`, and any integer can be sent as one.
// A `wrpc::Blob` is a `Uint8Array`, both ways.

/** The shape of a server's API, as `#[unit(schema)]` generates it. Without one, any name and any value is accepted. */
export interface AnyApi {
  calls: Record<string, { args: any; result: any; error?: AnyVariant }>;
  subscriptions: Record<string, { args: any; data: any; error?: AnyVariant }>;
  clientEvents: Record<string, any>;
  serverEvents: Record<string, { data: any; answer: any }>;
}

type AnyVariant = { code: number; details: any };
type Shape = Record<keyof AnyApi, object>;
type Name<Members> = keyof Members & string;
type Part<Member, Key extends string> = Member[Key & keyof Member];
type Methods<Api extends Shape> = Api["calls"] & Api["subscriptions"];
/** A value that may be left out if nothing in it is required, and then the other parameters. */
type Input<Value, Rest extends unknown[] = []> = {} extends Value ? [args?: Value, ...Rest] : [args: Value, ...Rest];
type Plain<Events> = { [N in Name<Events>]: [Part<Events[N], "answer">] extends [never] ? N : never }[Name<Events>];
type EventName<Events> = string extends keyof Events ? string : Plain<Events>;
type AskName<Events> = Exclude<Name<Events>, Plain<Events>>;
type Downloads<Calls> = { [N in Name<Calls>]: Part<Calls[N], "result"> extends Response ? N : never }[Name<Calls>];
type CallName<Calls> = string extends keyof Calls ? string & keyof Calls : Exclude<Name<Calls>, Downloads<Calls>>;

export type Transport = "http" | "ws" | "sse" | "webtransport" | "webrtc";

/** A transport as a value, which "wrpc/core" exports. */
export interface Dialer {
  readonly name: Transport;
}

export interface Options<Api extends Shape = AnyApi> {
  /**
   * Tried in order at each connection (`["ws", "sse"]`). After a persistent one, `"http"` is passed over. If the first
   * connection has to fall back to a later one, the console says why.
   */
  transports?: readonly (Transport | Dialer)[];
  /** A session's token, or one that the server's authenticator knows. */
  token?: string;
  /** Sent with each request, or declared in a handshake. A bearer token in `authorization` is taken as `token`. */
  headers?: Record<string, string>;
  /** The connection's `meta`. */
  meta?: Record<string, unknown>;
  /** Whether requests carry the cookie (`"include"`). A server with `allow_any_origin` needs `"omit"`. */
  credentials?: "include" | "same-origin" | "omit";
  /**
   * Runs on each new connection, before subscriptions resume and waiting calls go out: the place to sign in and to
   * join rooms. Only the client that it is given can call meanwhile. If it throws, the connection is given up.
   */
  onConnect?: (client: Client<Api>) => unknown;
  /** How long a call may take, with any wait for a connection (7 s). */
  timeout?: number;
  /** How long one transport may take to connect before the next is tried (5 s). */
  connectTimeout?: number;
  /** How often to ping (30 s). */
  pingInterval?: number;
  /** How long the server may be silent after a ping (10 s). The progress of a long transfer counts as an answer. */
  pongTimeout?: number;
  /** Whether to connect again when the connection is lost (yes). If not, the client closes. */
  reconnect?: boolean;
  /** The wait before reconnecting is random, up to this (2 s), which doubles with each failure. */
  firstBackoff?: number;
  /** Where that doubling ends (30 s). */
  longestBackoff?: number;
  /** How long one call or subscription may wait in all for rate limits, trying again after each refusal (0). */
  waitOutRefusals?: number;
  /** How many calls are in flight at once, and how many events are queued (1000). One counts once for each 8 KiB. */
  maxCalls?: number;
  /** The largest message to send or accept (4 MiB). A larger one is a 413 for its own call or subscription. */
  maxMessageBytes?: number;
  /** How much may wait unread in one subscription (16 MiB). */
  maxUnreadBytes?: number;
  /** For WebRTC: a host elsewhere, instead of the one that the server announces. */
  peer?: { room: string; id: string };
  /** For WebRTC: ICE servers besides those that the host names. */
  iceServers?: { urls: string | string[]; username?: string; credential?: string }[];
}

export interface RequestOptions {
  /** Cancels the call or ends the subscription, which then throws the signal's reason. */
  signal?: AbortSignal;
  meta?: Record<string, unknown>;
  /** Takes the place of the client's `waitOutRefusals`. */
  waitOutRefusals?: number;
}

export interface CallOptions extends RequestOptions {
  /**
   * Takes the place of the client's `timeout`, and the server is told of it. An upload, or the wait for a download to
   * begin, has no time limit but this one.
   */
  timeout?: number;
  /** Is told as an upload is sent, and as a download is read. */
  onProgress?: (progress: Progress) => void;
  /**
   * For a `call` that signs in or out. It goes over HTTP, whose answer can change the cookie. If it succeeds, the
   * client connects again with that cookie in place of any earlier `token`. The status is `"connecting"` meanwhile,
   * and later calls wait. Calls in flight and subscriptions fare as in any reconnect.
   * `onConnect` cannot make such a call.
   */
  cookie?: boolean;
}

export interface Progress {
  direction: "upload" | "download";
  /** How many bytes so far. */
  loaded: number;
  /** How many in all, if that is known. */
  total: number | undefined;
}

/** A download, to be read as any response is. If it breaks off, reading it fails. */
export interface Download extends Response {
  /** The file's name, as the server gave it. */
  readonly name: string | undefined;
  /** Its length in bytes, if that is known. */
  readonly size: number | undefined;
}

export interface SubscribeOptions extends RequestOptions {
  /** Starts after the value with this event id. */
  lastEventId?: string;
  /**
   * For a feed of which only the latest value matters. Where values without event ids may have been lost, it starts
   * afresh instead of throwing `interrupted` or `overflow`.
   */
  allowGaps?: boolean;
}

export type State =
  | { status: "connecting" }
  | { status: "connected"; transport: Transport }
  | { status: "reconnecting"; attempt: number; wait: number; error: WrpcError }
  | { status: "closed"; error: WrpcError };

/** What a rate limit said in refusing a call, a subscription or a connection. */
export interface RateLimited {
  /** How long to wait before trying again. */
  retryAfterMs: number;
  limit: number | undefined;
  policy: string | undefined;
  /** Whether the caller is banned, and not just over the limit. */
  banned: boolean;
}

/** A failure: the server's, or the client's own. A responder throws one to choose what the server is told. */
export class WrpcError extends Error {
  constructor(code: number, message: string, details?: any, options?: ErrorOptions);
  /** An HTTP status. */
  readonly code: number;
  readonly details: any;
  /** A name for the cause that programs can match, such as `"timeout"`. */
  readonly reason: string | undefined;
  /** The call's id in the server's logs, for a user to quote. A failure of the server has one. */
  readonly requestId: string | undefined;
  /** Set if this is a refusal that tells how long to wait. */
  readonly rateLimited: RateLimited | undefined;
}

/** A `WrpcError` that is one of the variants of a generated error type. `reason` and `code` narrow it. */
export type TypedError<Variant> = Variant extends AnyVariant
  ? Omit<WrpcError, "code" | "details" | "reason"> & Readonly<Variant & { reason: Variant["details"]["reason"] }>
  : never;

/** The errors that a procedure or a subscription declares. */
export type ErrorOf<Api extends Shape, Method extends Name<Methods<Api>>> = TypedError<
  Part<Methods<Api>[Method], "error">
>;

/**
 * Any error that a procedure or a subscription fails with. Comparing its `reason` narrows `details`. To compare it with
 * a reason that neither the member nor wrpc declares, take the error as a `WrpcError`.
 */
export type CallError<Api extends Shape, Method extends string> =
  | TypedError<Part<Part<Methods<Api>, Method>, "error">>
  | (Omit<WrpcError, "reason"> & { readonly reason: CommonReason | UnlistedReason | undefined });

/** The reasons of wrpc's own errors that a program is likely to act on. */
type CommonReason =
  | ("no_session" | "session_expired" | "missing_role" | "evicted")
  | ("rate_limited" | "concurrency_limited" | "banned" | "cost_too_high")
  | ("too_many_calls" | "too_many_subscriptions" | "overloaded")
  | ("invalid_arguments" | "too_large" | "unknown_method" | "needs_connection" | "internal")
  | ("timeout" | "disconnected" | "unreachable" | "closed" | "draining")
  | ("interrupted" | "overflow" | "cannot_resume");

/** Stands for any other reason. `string` would match the declared ones too, and so keep them from narrowing. */
declare enum UnlistedReason {
  Any = "",
}

/** The values of a subscription. Leaving a `for await` loop unsubscribes, and the error that ends it is thrown. */
export interface Subscription<Data> extends AsyncIterableIterator<Data> {
  /** The id of the last tracked value that was read, or before the first, where the server said that they begin. */
  readonly lastEventId: string | undefined;
  /** Unsubscribes. A loop over it ends without an error. */
  close(): void;
}

/** A connection to a server, kept up until `close()`. */
export class Client<Api extends Shape = AnyApi> {
  /**
   * Begins to connect to a server's base URL, and keeps trying if the server is not there yet. Listeners that are
   * added at once miss nothing.
   */
  constructor(url: string | URL, options?: Options<Api>);

  readonly state: State;
  /**
   * What the next connection or request presents. Setting it ends no session. Outside a browser, signing in or out over
   * `"http"` or with `cookie` sets it.
   */
  token: string | undefined;

  /**
   * Calls a procedure. While there is no connection it waits for one, within its timeout. An argument that is a `File`,
   * a `Blob` or a `ReadableStream` is uploaded.
   */
  call<Method extends CallName<Api["calls"]>>(
    method: Method,
    ...input: Input<Part<Api["calls"][Method], "args">, [options?: CallOptions]>
  ): Promise<Part<Api["calls"][Method], "result">>;

  /** Like `call`, for a procedure that returns a download. The signal, or cancelling the body, stops it at any time. */
  download<Method extends Downloads<Api["calls"]>>(
    method: Method,
    ...input: Input<Part<Api["calls"][Method], "args">, [options?: Omit<CallOptions, "cookie">]>
  ): Promise<Download>;

  /**
   * Opens a subscription. On a new connection it goes on after the last tracked value that came. One that has no such
   * place to go on from throws `interrupted`.
   */
  subscribe<Method extends Name<Api["subscriptions"]>>(
    method: Method,
    ...input: Input<Part<Api["subscriptions"][Method], "args">, [options?: SubscribeOptions]>
  ): Subscription<Part<Api["subscriptions"][Method], "data">>;

  /** Whether `error` is a `WrpcError` with one of these reasons. It then has the type that `method` declares. */
  isError<Method extends Name<Methods<Api>>, Reason extends Part<ErrorOf<Api, Method>, "reason"> & string>(
    error: unknown,
    method: Method,
    ...reasons: [Reason, ...Reason[]]
  ): error is Extract<ErrorOf<Api, Method>, { reason: Reason }>;

  /** Sends an event. It resolves once the event is queued, and waits only if the queue is full. */
  emit<Event extends Name<Api["clientEvents"]>>(
    name: Event,
    ...input: Input<Api["clientEvents"][Event]>
  ): Promise<void>;

  /**
   * Sends an event as a datagram where there are any. With a backlog or no connection, it drops it and returns false.
   */
  emitLossy<Event extends Name<Api["clientEvents"]>>(name: Event, ...input: Input<Api["clientEvents"][Event]>): boolean;

  /** Listens to the server's events of one kind, over this connection and later ones. Returns what stops that. */
  on<Event extends EventName<Api["serverEvents"]>>(
    name: Event,
    listener: (data: Part<Part<Api["serverEvents"], Event>, "data">) => void,
  ): () => void;

  /** Answers the server's asks of one kind, in place of any earlier responder. Returns what stops that. */
  answer<Ask extends AskName<Api["serverEvents"]>>(
    name: Ask,
    respond: (
      data: Part<Api["serverEvents"][Ask], "data">,
    ) => Part<Api["serverEvents"][Ask], "answer"> | PromiseLike<Part<Api["serverEvents"][Ask], "answer">>,
  ): () => void;

  /** Presents a token now, and on every later connection. An unknown one is a 403, and changes nothing. */
  authenticate(token: string): Promise<void>;

  /** Listens to each change of `state`. Returns what stops that. */
  onState(listener: (state: State) => void): () => void;

  /** Waits until there is a connection. It fails only if the client closes first. */
  connected(): Promise<void>;

  /** Sends the events that are queued and disconnects. What is still open fails with a 503. */
  close(): Promise<void>;
}

/** Connects to a server's base URL, such as `/api`, or fails with the error of the first round of transports. */
export function connect<Api extends Shape = AnyApi>(url: string | URL, options?: Options<Api>): Promise<Client<Api>>;

// For the declarations of the other entry points.
export type { CallName, EventName, Input, Name, Part, Shape };
export {};
