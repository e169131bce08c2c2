// The chat and the cursors, on one client that takes the best transport it can get.

import { TRANSPORTS, element, explain, find, onSubmit, pause, show } from "./dom.js";
import { Client } from "./wrpc.js";

const SHOWN_MESSAGES = 200;
const POINT_INTERVAL = 40;
const CURSOR_LIFETIME = 10_000;
/** @type {Record<string, number[]>} */
const STEPS = { ArrowLeft: [-0.04, 0], ArrowRight: [0.04, 0], ArrowUp: [0, -0.1], ArrowDown: [0, 0.1] };

const lobby = new Client("/api", { transports: ["webtransport", "ws", "sse"], onConnect: join });
const [board, transcript, messages] = [find("#board"), find("#transcript"), find("#messages")];

/** @param {Client} client */
async function join(client) {
  const name = await client.call("lobby/join");
  show(find("#name"), `You are ${name}`);
  find("#logout").hidden = name.startsWith("guest ");
}

/** Runs an action, and shows why if it fails. @param {() => Promise<unknown>} action */
function attempt(action) {
  show(find("#problem"), "");
  action().catch((error) => show(find("#problem"), explain(error)));
}

/** Brings a session from any transport into the lobby. @param {string} token */
export function signedIn(token) {
  attempt(() => lobby.authenticate(token).then(() => join(lobby)));
}

/**
 * Follows a subscription for good. The client resumes it by itself; this starts over where the server cannot, as after
 * a restart, which empties the chat. Without `startOver`, only the latest value matters.
 * @param {string} method @param {(value: any) => void} action @param {() => void} [startOver]
 */
export async function follow(method, action, startOver) {
  for (; lobby.state.status !== "closed"; await pause(2000)) {
    try {
      for await (const value of lobby.subscribe(method, {}, { allowGaps: !startOver })) action(value);
    } catch {
      startOver?.();
    }
  }
}

/** @param {{ from: string, text: string }} message */
function showMessage({ from, text }) {
  const isAtEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 8;
  messages.append(element("li", element("b", from), element("span", text)));
  if (messages.children.length > SHOWN_MESSAGES) messages.firstChild?.remove();
  if (isAtEnd) transcript.scrollTop = transcript.scrollHeight;
}

/** @type {Map<number, { label: HTMLElement, timer?: ReturnType<typeof setTimeout> }>} */
const cursors = new Map();

/** @param {{ guest: number, name: string, x: number, y: number }} moved */
function showCursor({ guest, name, x, y }) {
  const cursor = cursors.get(guest) ?? { label: board.appendChild(element("span")) };
  const { label } = cursor;
  cursors.set(guest, cursor);
  label.className = "cursor";
  label.style.setProperty("--hue", String(175 + guest * 67));
  Object.assign(label.style, { left: `${x * 100}%`, top: `${y * 100}%` });
  show(label, name);
  clearTimeout(cursor.timer);
  cursor.timer = setTimeout(() => cursors.delete(guest) && label.remove(), CURSOR_LIFETIME);
}

let [own, isDue] = [{ x: 0.5, y: 0.5 }, false];

/** @param {number[]} place */
async function point(...place) {
  const [x, y] = place.map((fraction) => Math.min(Math.max(fraction, 0), 1));
  own = { x, y };
  showCursor({ guest: 0, name: "you", x, y });
  if (isDue) return;
  isDue = true;
  await pause(POINT_INTERVAL);
  isDue = false;
  if (lobby.state.status === "connected") lobby.emitLossy("lobby/point", own);
}

lobby.on("lobby/cursor", showCursor);
lobby.onState((state) => {
  const transport = state.status === "connected" && state.transport;
  const form = transport === "webtransport" ? "Datagrams" : "Lossy events";
  show(find("#carrier"), transport ? `${form} over ${TRANSPORTS[transport]}` : "Not connected");
});
void follow("lobby/messages", showMessage, () => messages.replaceChildren());

onSubmit("#say", ({ text }, form) => attempt(() => lobby.call("lobby/say", { text }).then(() => form.reset())));
find("#logout").addEventListener("click", () => attempt(() => lobby.call("auth/logout").finally(() => join(lobby))));
board.addEventListener("pointermove", ({ clientX, clientY }) => {
  const { left, top, width, height } = board.getBoundingClientRect();
  void point((clientX - left) / width, (clientY - top) / height);
});
board.addEventListener("keydown", (event) => {
  const step = STEPS[event.key];
  if (!step) return;
  event.preventDefault();
  void point(own.x + step[0], own.y + step[1]);
});
