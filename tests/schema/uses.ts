// Right and wrong uses of the generated types, with the real browser client. This is checked, and never run.
import type { Hooks } from "../../wrpc/browser/react.js";
import type { Client, ErrorOf, WrpcError } from "../../wrpc/browser/wrpc.js";
import type { Api, Color, Directions, Flat, IssueError, Point, Tree } from "./api.js";
// @ts-expect-error: doc text cannot declare anything
import type { Injected } from "./api.js";

export type Unused = Injected;

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
/** Compiles only if the value has exactly this type, which `any` has not. */
declare function exactly<Expected>(): <Actual>(value: Actual, ...same: Same<Actual, Expected> extends true ? [] : [never]) => void;
declare const client: Client<Api>;

const point = { x: 1, y: 2 };

export async function names() {
  exactly<void>()(await client.call("kinds/nothing"));
  exactly<string>()(await client.call("kinds/borrowed", { text: "a" }));
  await client.call("items/search");
  await client.call("parts/routed", { body: { id: 1 } });
  // @ts-expect-error: no such member
  await client.call("kinds/missing");
  // @ts-expect-error: `schema(skip)`
  await client.call("kinds/leftOut", { value: "a" });
  // @ts-expect-error: a subscription
  await client.call("kinds/ticks", { from: 1 });
  // @ts-expect-error: it takes no arguments
  await client.call("kinds/nothing", { extra: 1 });
  // @ts-expect-error: it needs its arguments
  await client.call("kinds/borrowed");
  // @ts-expect-error: its arguments go in three parts
  await client.call("parts/routed", { id: 1 });
}

export async function enums() {
  const right = { a: "Unit", b: { kind: "dot" }, c: { t: "None" }, d: 1, e: "red" } as const;
  await client.call("kinds/enums", right);
  await client.call("kinds/enums", { ...right, a: { Newtype: 1 }, b: { kind: "circle", radius: 1 }, d: "a" });
  await client.call("kinds/enums", { ...right, a: { Tuple: [1, "a"] }, c: { t: "Pair", c: [1, true] }, d: point });
  await client.call("kinds/enums", { ...right, a: { Struct: { size: 1 } }, b: { kind: "at", ...point }, e: "deep-blue" });
  // @ts-expect-error: this variant holds a value
  await client.call("kinds/enums", { ...right, a: "Newtype" });
  // @ts-expect-error: no radius
  await client.call("kinds/enums", { ...right, b: { kind: "circle" } });
  // @ts-expect-error: no point
  await client.call("kinds/enums", { ...right, b: { kind: "at" } });
  // @ts-expect-error: the content of another variant
  await client.call("kinds/enums", { ...right, c: { t: "Text", c: [1, true] } });
  // @ts-expect-error: none of the untagged variants
  await client.call("kinds/enums", { ...right, d: true });
  // @ts-expect-error: the name in Rust
  await client.call("kinds/enums", { ...right, e: "DeepBlue" });
}

export async function containers() {
  exactly<Color | null>()(await client.call("kinds/options", { list: [1, null] }));
  await client.call("kinds/options", { maybe: null, list: [] });
  // @ts-expect-error: not a string
  await client.call("kinds/options", { maybe: 1, list: [] });
  // @ts-expect-error: not a list
  await client.call("kinds/options", { list: null });

  const maps = { names: { a: point }, ids: { 7: true }, colors: { Dark: 1 } };
  await client.call("kinds/maps", maps);
  // @ts-expect-error: not a point
  await client.call("kinds/maps", { ...maps, names: { a: 1 } });
  // @ts-expect-error: the keys are numbers
  await client.call("kinds/maps", { ...maps, ids: { seven: true } });
  // @ts-expect-error: the keys are variants
  await client.call("kinds/maps", { ...maps, colors: { Dim: 1 } });

  exactly<[number, string]>()(await client.call("kinds/tuples", { pair: [1, "a"], three: [true, true, false] }));
  // @ts-expect-error: the wrong order
  await client.call("kinds/tuples", { pair: ["a", 1], three: [true, true, false] });
  // @ts-expect-error: too short
  await client.call("kinds/tuples", { pair: [1, "a"], three: [true] });

  exactly<string[]>()((await client.call("kinds/generics", { numbers: { items: [1] } })).items);
  // @ts-expect-error: a page of numbers
  await client.call("kinds/generics", { numbers: { items: ["a"] } });
}

export async function numbers() {
  const result = await client.call("kinds/numbers", { id: 1, page: 1 });
  exactly<[number | bigint, (number | bigint)[], number, number]>()(result);
  const [id] = result;
  for (const other of [id, 2n ** 63n]) await client.call("kinds/numbers", { id: other, page: 1 });
  exactly<boolean>()(id === 7 || id > 100);
  // @ts-expect-error: it may be a `bigint`
  exactly<number>()(id + 1);
  // @ts-expect-error: its range makes it a `number`
  await client.call("kinds/numbers", { id, page: 1n });
}

export async function recursion() {
  const tree = await client.call("kinds/tree", { name: "a", children: [{ name: "b", children: [] }] });
  exactly<Tree | null | undefined>()(tree.children[0].next?.next);
  // @ts-expect-error: a mistake two levels down
  await client.call("kinds/tree", { name: "a", children: [{ name: "b", children: [{ name: 3, children: [] }] }] });
}

export async function flattening() {
  const right = { flat: { id: 1, width: 1, kind: "dot" }, open: { id: 1, any: "a" }, maybe: { id: 1 } } as const;
  const flat = await client.call("kinds/flat", right);
  exactly<Flat>()(flat);
  if (flat.kind === "circle") exactly<number>()(flat.radius);
  await client.call("kinds/flat", { ...right, maybe: { id: 1, kind: "circle", radius: 1 } });
  // @ts-expect-error: not flattened
  await client.call("kinds/flat", { ...right, flat: { id: 1, size: { width: 1 }, kind: "dot" } });
  // @ts-expect-error: not a label
  await client.call("kinds/flat", { ...right, open: { id: 1, any: true } });
}

export async function renames() {
  const awkward = { firstName: "a", 'say "hi"\n*/': true, class: 1, "1st": 1 };
  exactly<boolean>()((await client.call("kinds/awkward", awkward))['say "hi"\n*/']);
  // @ts-expect-error: the name in Rust
  await client.call("kinds/awkward", { ...awkward, first_name: "a" });

  const { held } = await client.call("kinds/directions", { value: { held: { in: 1, secret: "a" } } });
  exactly<{ id: number; out: number; tags?: string[] }>()(held);
  // @ts-expect-error: the name on the way out
  await client.call("kinds/directions", { value: { held: { out: 1, secret: "a" } } });

  const namesakes = { ours: point, theirs: { latitude: 1 }, api: { ours: true }, a: { word: true }, b: { odd: true } };
  exactly<number>()((await client.call("kinds/namesakes", namesakes)).latitude);
  // @ts-expect-error: the other type of that name
  await client.call("kinds/namesakes", { ...namesakes, theirs: point });
}

export async function parameters() {
  await client.call("kinds/parameters", { userId: 1, type: "a", kind: "dot" });
  await client.call("kinds/parameters", { userId: 1, type: "a", page: 2, kind: "circle", radius: 1 });
  // @ts-expect-error: `serde(skip)`
  await client.call("kinds/parameters", { userId: 1, type: "a", kind: "dot", hidden: 1 });
  // @ts-expect-error: a default is no option
  await client.call("kinds/parameters", { userId: 1, type: "a", kind: "dot", page: null });

  exactly<unknown>()(await client.call("kinds/standIns", { tags: "a,b", unsaid: "a", foreign: "a" }));
  // @ts-expect-error: the type in Rust
  await client.call("kinds/standIns", { tags: ["a"], unsaid: "a", foreign: "a" });
}

export async function cycles() {
  await client.call("kinds/cycles", { looped: [1, [2]], ping: "a" });
  await client.call("kinds/cycles", { looped: 1, ping: null });
  // @ts-expect-error: no variant holds a string
  await client.call("kinds/cycles", { looped: ["a"], ping: true });
  // @ts-expect-error: neither enum holds a number
  await client.call("kinds/cycles", { looped: 1, ping: 1 });
}

export async function subscriptions() {
  for await (const tick of client.subscribe("kinds/ticks", { from: 1 })) exactly<number>()(tick);
  for await (const value of client.subscribe("kinds/points")) exactly<{ x: number; y: number }>()(value);
  // @ts-expect-error: not a number
  client.subscribe("kinds/ticks", { from: "1" });
}

export async function events() {
  await client.emit("kinds/typing", { room: "a" });
  await client.emit("kinds/note", "a");
  // @ts-expect-error: not a string
  await client.emit("kinds/typing", { room: 1 });
  // @ts-expect-error: the server sends this one
  await client.emit("kinds/said", "a");

  client.on("kinds/moved", (to) => exactly<Point>()(to));
  client.on("kinds/said", (text) => exactly<string>()(text));
  // @ts-expect-error: the client sends this one
  client.on("kinds/typing", () => {});

  client.answer("kinds/nudge", () => {});
  client.answer("kinds/confirm", (asked: Directions) => ({ in: asked.out, secret: "a" }));
  // @ts-expect-error: an answer is read, not written
  client.answer("kinds/confirm", (asked: Directions) => asked);
}

export function errors(error: unknown, untyped: Client) {
  if (client.isError(error, "issues/close", "not_found")) {
    exactly<number>()(error.details.id);
    exactly<404>()(error.code);
    error satisfies WrpcError;
    // @ts-expect-error: a field of another variant
    void error.details.to;
  }
  if (client.isError(error, "issues/close", "moved", "trial_ended")) {
    if (error.reason === "moved") exactly<Point>()(error.details.to);
    else exactly<number>()(error.details.days);
  }
  if (client.isError(error, "issues/watch", "feed_ended", "trial_ended")) exactly<402 | 410>()(error.code);
  if (untyped.isError(error, "any/name", "any_reason")) error.details.anything satisfies string;
  // @ts-expect-error: the name in Rust
  client.isError(error, "issues/close", "NotFound");
  // @ts-expect-error: a 5xx variant is masked
  client.isError(error, "issues/close", "tracker");
  // @ts-expect-error: another member's error
  client.isError(error, "issues/watch", "not_found");
  // @ts-expect-error: it declares no errors
  client.isError(error, "kinds/nothing", "not_found");
}

export function hooks({ usePresence, useSubscription }: Hooks<Api>) {
  exactly<Point>()(usePresence("issues/viewers").members[0].data);
  const { error } = useSubscription("issues/watch");
  if (error?.reason === "trial_ended") exactly<number>()(error.details.days);
}

export function exhaustive(error: ErrorOf<Api, "issues/close">): number {
  switch (error.reason) {
    case "not_found":
      return error.details.id;
    case "moved":
      return error.details.to.x;
    case "trial_ended":
      return error.details.days;
    case "not_a_member":
    case "too_early":
      return error.code;
  }
}

export function fetched(body: IssueError) {
  if (body.code === 402) exactly<number>()(body.details.days);
  if (body.details.reason === "moved") exactly<Point>()(body.details.to);
}
