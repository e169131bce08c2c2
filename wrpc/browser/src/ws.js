// WebSocket.

import { toBase64 } from "./attachments.js";
import { failure, misconfigured, unreachable } from "./error.js";
import { request } from "./http.js";
import { writeJson } from "./json.js";
import { MessageBuffer, checkBinarySize, checkSize } from "./size.js";
import { onAbort, sleep } from "./wait.js";
import { BUFFERED_BYTES, CAPABILITIES, encoder } from "./wire.js";

/** @import { Capabilities, Dial, Line } from "./wire.js" */

/** The server selects one of these, which says what both ends have. @type {Record<string, Capabilities>} */
const SUBPROTOCOLS = { "wrpc.v2+credit": CAPABILITIES, "wrpc.v2": { f: 1 }, "wrpc.v1": {} };
/** The second byte of a binary message that is a part of a packet, or the last part of a binary one. The first is 0. */
const [PART, LAST_PART] = [0x80, 0x81];
/** The most that may wait in the browser's buffer, on a link that empties it between two looks. */
const MOST_BUFFERED_BYTES = 4 << 20;
/** What a subprotocol may hold. */
const OFFERABLE = /^[\w!#$%&'*+.^`|~-]+$/;

const LOOPBACK = /^(?:(?:.+\.)?localhost|127(?:\.\d+){3}|\[::1\])$/;
/** Far longer than a handshake takes on loopback. */
const LOCAL_HANDSHAKE = 250;

/** The clients whose handshakes are known to be forwarded. A browser delays those that follow failures. */
const haveOpened = new WeakSet();

/** An object as a subprotocol, since proxies log the URL. @param {string} prefix @param {object} [object] */
function offersOf(prefix, object) {
  if (!object) return [];
  const base64 = toBase64(encoder.encode(writeJson(object)));
  return [prefix + base64.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "")];
}

/** A browser does not tell why a handshake failed, so this names both of the usual causes. */
const PROXY_ADVICE =
  "A proxy must forward WebSocket upgrades, and leave their Host and Origin headers as they are. For Vite's, write " +
  '{ target: "http://…", ws: true }, without changeOrigin or rewriteWsOrigin. If the proxy has to change Host, ' +
  "list the page's origin with allow_origin on the server.";

export const ws = /** @type {const} */ ({ name: "ws", dial: dialWebSocket, advice: PROXY_ADVICE });

/**
 * A development server that does not forward a handshake leaves it unanswered. On the page's own machine, one that a
 * later request has long overtaken is therefore given up for the next transport.
 * @param {Line} line @param {WebSocket} socket
 */
async function giveUpIfIgnored({ settings, signal, lose }, socket) {
  const { url, transports } = settings;
  const isLocal = url.origin === globalThis.location?.origin && LOOPBACK.test(url.hostname);
  if (!isLocal || transports.at(-1) === ws || haveOpened.has(settings)) return;
  const isWaiting = () => socket.readyState === WebSocket.CONNECTING;
  await sleep(LOCAL_HANDSHAKE, signal);
  if (!isWaiting()) return;
  const since = performance.now();
  // Any answer counts, since the proxy gives one of its own while the server restarts.
  await (await request(settings, { body: '{"type":"ping"}', signal })).body?.cancel();
  // A busy machine is slow at both.
  await sleep(LOCAL_HANDSHAKE + 4 * (performance.now() - since), signal);
  if (isWaiting()) lose("it answers HTTP requests, but not the WebSocket handshake");
}

/** @type {Dial} */
async function dialWebSocket(line) {
  if (!globalThis.WebSocket) throw misconfigured("there is no WebSocket here; Node has one from version 22");
  const { settings, signal } = line;
  const url = new URL(settings.url);
  url.protocol = url.protocol.replace("http", "ws");
  const offer = settings.token && OFFERABLE.test(settings.token) ? [`wrpc.bearer.${settings.token}`] : [];
  const lacksToken = Boolean(settings.token) && offer.length === 0;
  const declared = [...offersOf("wrpc.h.", settings.headers), ...offersOf("wrpc.m.", settings.meta)];

  const socket = new WebSocket(url, [...Object.keys(SUBPROTOCOLS), "wrpc.parts", ...offer, ...declared]);
  socket.binaryType = "arraybuffer";
  onAbort(signal, () => socket.close(1000));
  /** Cuts short a wait for the buffer to drain. @type {AbortController | undefined} */
  let pause;
  // A browser shows nothing of a message until it is whole, so a large packet comes in parts.
  const parts = new MessageBuffer(settings.maxMessageBytes);
  socket.onmessage = ({ data }) => {
    pause?.abort();
    try {
      if (typeof data !== "string") {
        const bytes = new Uint8Array(data);
        const kind = bytes[0] === 0 && bytes[1];
        if (kind === PART || kind === LAST_PART) parts.append(bytes.subarray(2));
        if (kind === PART) line.progress();
        else line.receive(kind === LAST_PART ? parts.take(true) : checkBinarySize(bytes, settings.maxMessageBytes));
      } else if (parts.isEmpty) line.receive(checkSize(data, settings.maxMessageBytes));
      else {
        parts.append(encoder.encode(data));
        line.receive(parts.take());
      }
    } catch (error) {
      line.lose(error);
    }
  };
  const closed = new Promise((resolve) => socket.addEventListener("close", resolve));
  socket.onclose = ({ code, reason }) => {
    // A browser does not tell why a handshake failed.
    const error = reason ? failure(503, "closed", reason) : unreachable(`the WebSocket closed with ${code}`);
    error.details.closeCode = code;
    line.lose(error);
  };
  giveUpIfIgnored(line, socket).catch(() => {});
  await new Promise((resolve) => (socket.onopen = resolve));
  haveOpened.add(settings);
  let [total, allowance] = [0, BUFFERED_BYTES];

  return {
    lacksToken,
    carriesStreams: true,
    capabilities: SUBPROTOCOLS[socket.protocol],
    async send(message) {
      const before = socket.bufferedAmount;
      socket.send(message);
      const end = (total += socket.bufferedAmount - before);
      // Only what is ahead of this message's end counts, or an upload would keep every other sender waiting.
      while (socket.bufferedAmount - (total - end) > allowance && !signal.aborted) {
        // No event says that the buffer has drained, but an answer is a sign of it.
        pause = new AbortController();
        await sleep(10, signal, pause.signal);
        const hasRunDry = socket.bufferedAmount === 0;
        allowance = hasRunDry
          ? Math.min(2 * allowance, MOST_BUFFERED_BYTES)
          : Math.max(0.9 * allowance, BUFFERED_BYTES);
      }
    },
    finish() {
      socket.close(1000);
      return closed;
    },
  };
}
