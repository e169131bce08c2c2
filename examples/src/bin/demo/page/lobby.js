// The chat and the cursors, on one client that takes the best transport it can get.

import { TRANSPORTS, element, explain, find, onSubmit, pause, show } from "./dom.js";
import { Client } from "./wrpc.js";

const SHOWN_MESSAGES = 200;
const POINT_INTERVAL = 40;
/** @type {Record<string, number[]>} */
const STEPS = { ArrowLeft: [-0.04, 0], ArrowRight: [0.04, 0], ArrowUp: [0, -0.1], ArrowDown: [0, 0.1] };

// WebTransport carries no cookie, so the token is kept where a reload and the other tabs find it.
const storedToken = () => localStorage.getItem("token") ?? undefined;
const lobby = new Client("/api", { transports: ["webtransport", "ws", "sse"], token: storedToken(), onConnect: join });
const [board, transcript, messages] = [find("#board"), find("#transcript"), find("#messages")];
const draft = /** @type {HTMLInputElement} */ (find("#say input"));
let [isWatching, noticeTimer] = [false, 0];

/** @param {Client} client */
async function join(client) {
  const name = await client.call("lobby/join");
  const isGuest = name.startsWith("guest ");
  show(find("#name"), `You are ${name}`);
  find("#logout").hidden = isGuest;
  if (!isGuest && !isWatching) void watchSession();
}

/** Joins again when the session ends, for whatever reason, since that takes its connections out of their rooms. */
async function watchSession() {
  isWatching = true;
  const session = lobby.subscribe("auth/session", {}, { allowGaps: true });
  await session.next().catch(() => {});
  isWatching = false;
  attempt(() => join(lobby));
}

/** Runs an action, and shows why if it fails. @param {() => Promise<unknown>} action */
function attempt(action) {
  clearNotice();
  action().catch((error) => {
    clearNotice();
    show(find("#problem"), explain(error));
    if (error.rateLimited) noticeTimer = window.setTimeout(clearNotice, error.rateLimited.retryAfterMs);
  });
}

function clearNotice() {
  clearTimeout(noticeTimer);
  show(find("#problem"), "");
}

/** Takes on the session of the latest sign-in, in this tab or another. */
async function useStoredToken() {
  lobby.token = storedToken();
  if (lobby.token) await lobby.authenticate(lobby.token);
  await join(lobby);
}

/** Makes a session from any transport this browser's only one. @param {string} token */
export function signedIn(token) {
  const previous = storedToken();
  localStorage.setItem("token", token);
  attempt(() => useStoredToken().finally(() => previous && endSession(previous)));
}

/** Goes without cookies, so that the answer does not clear that of a newer session. @param {string} token */
function endSession(token) {
  const headers = { authorization: `Bearer ${token}` };
  return fetch("/api/logout", { method: "POST", headers, credentials: "omit", keepalive: true });
}

/**
 * Follows a subscription for good. The client resumes it by itself; this starts over where the server cannot, as after
 * a restart, which empties the chat. Without `startOver`, only the latest value matters.
 * @param {string} method @param {(value: any) => void} action @param {() => void} [startOver]
 */
export async function follow(method, action, startOver) {
  while (lobby.state.status !== "closed") {
    const retry = pause(2000);
    try {
      for await (const value of lobby.subscribe(method, {}, { allowGaps: !startOver })) action(value);
    } catch {
      startOver?.();
    }
    await retry;
  }
}

/** @param {{ from: string, text: string }} message */
function showMessage({ from, text }) {
  const isAtEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 8;
  messages.append(element("li", element("b", from), element("span", text)));
  if (messages.children.length > SHOWN_MESSAGES) messages.firstChild?.remove();
  if (isAtEnd) transcript.scrollTop = transcript.scrollHeight;
}

/** The names of those who are in the room, by their ids. @type {Map<string, string>} */
const present = new Map();
/** The cursors by name. The visitor's own has the empty one. @type {Map<string, HTMLElement>} */
const cursors = new Map();
const isPresent = (/** @type {string} */ name) => !name || [...present.values()].includes(name);

/**
 * Takes away the cursors of those who have left.
 * @typedef {{ id: string, data: string }} Member
 * @param {{ type: string, members?: Member[], member?: Member, id?: string }} change
 */
function showPresence({ type, members = [], member, id }) {
  if (type === "list") present.clear();
  if (id) present.delete(id);
  for (const { id, data } of member ? [member] : members) present.set(id, data);
  for (const [name, label] of cursors) if (!isPresent(name) && cursors.delete(name)) label.remove();
}

/** @param {{ guest: number, name: string, x: number, y: number }} moved */
function showCursor({ guest, name, x, y }) {
  // A datagram may come after its sender has left.
  if (!isPresent(name)) return;
  const label = cursors.get(name) ?? board.appendChild(element("span"));
  cursors.set(name, label);
  label.className = "cursor";
  label.style.setProperty("--hue", String(175 + guest * 67));
  // Near the right or the bottom edge, the label hangs on the other side of its point.
  label.classList.toggle("leftward", x > 0.7);
  label.classList.toggle("upward", y > 0.7);
  Object.assign(label.style, { left: `${x * 100}%`, top: `${y * 100}%` });
  show(label, name || "you");
}

let [own, isDue] = [{ x: 0.5, y: 0.5 }, false];

/** @param {number[]} place */
async function point(...place) {
  const [x, y] = place.map((fraction) => Math.min(Math.max(fraction, 0), 1));
  own = { x, y };
  showCursor({ guest: 0, name: "", x, y });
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
  const remedy = state.status === "closed" ? "Reload the page." : "Reconnecting…";
  show(find("#offline"), transport ? "" : `Disconnected. ${remedy}`);
  if (transport) clearNotice();
});
void follow("lobby/present", showPresence);
void follow("lobby/messages", showMessage, () => messages.replaceChildren());

onSubmit("#say", ({ text }) => {
  draft.value = "";
  attempt(() =>
    lobby.call("lobby/say", { text }).catch((error) => {
      draft.value = `${text} ${draft.value}`.trim();
      throw error;
    }),
  );
});
find("#logout").addEventListener("click", () =>
  attempt(() => lobby.call("auth/logout").then(() => localStorage.removeItem("token"))),
);
addEventListener("storage", () => attempt(useStoredToken));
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
