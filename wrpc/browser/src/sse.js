// Server-sent events down, and POSTs up. It uses `fetch`: an `EventSource` sends no token and reads no refusal.

import { unreachable } from "./error.js";
import { refusalIn, request } from "./http.js";
import { bytesToKeep, checkSize } from "./size.js";
import { onAbort, sleep } from "./wait.js";
import { chunksOf } from "./wire.js";

/** @import { Dial, Line } from "./wire.js" */

/** How often a broken stream is attached again with no packet in between, and the pause that grows with each time. */
const REATTACHMENTS = 3;
const REATTACHMENT_PAUSE = 250;

/**
 * The events of a stream, until it ends or breaks. Of one that is too large, only the start is kept.
 * @param {ReadableStream<BufferSource>} body @param {Line} line
 */
async function* eventsOf(body, { settings, progress }) {
  const maxLength = bytesToKeep(settings.maxMessageBytes);
  let [event, rest] = [{ name: "message", id: "", data: "" }, ""];
  try {
    for await (const chunk of chunksOf(body.pipeThrough(new TextDecoderStream()))) {
      const lines = chunk.split("\n");
      lines[0] = rest.length > maxLength + "data: ".length ? rest : rest + lines[0];
      rest = lines.pop() ?? "";
      if (rest) progress();
      for (const line of lines) {
        const [, field, value = ""] = /^([^:\r]*):? ?([^\r]*)/.exec(line) ?? [];
        if (field === "data" && event.data.length < maxLength) event.data += event.data ? `\n${value}` : value;
        else if (field === "event") event.name = value;
        else if (field === "id") event.id = value;
        else if (line === "" || line === "\r") {
          if (event.data) yield event;
          event = { name: "message", id: "", data: "" };
        }
      }
    }
  } catch (error) {
    // That is how `fetch` reports a broken connection.
    if (!(error instanceof TypeError)) throw error;
  }
}

export const sse = /** @type {const} */ ({ name: "sse", dial: dialSse });

/** @type {Dial} */
async function dialSse(line) {
  // A channel belongs to the token that opened it, whatever the client presents on it later.
  const [settings, signal] = [{ ...line.settings }, line.signal];

  /** @param {Record<string, string>} headers */
  async function attach(headers) {
    headers = { accept: "text/event-stream", ...headers };
    const response = await request(settings, { method: "GET", path: "/events", headers, signal });
    if (!response.ok || !response.body) throw await refusalIn(response, settings);
    const events = eventsOf(response.body, line);
    const { value: ready } = await events.next();
    if (ready?.name !== "ready") throw unreachable("the answer is not a wRPC event stream");
    return { events, headers: { "x-wrpc-channel": String(JSON.parse(ready.data).channel) } };
  }

  let { events, headers } = await attach({});
  // If this does not arrive, the server lets the channel expire.
  onAbort(signal, () =>
    request(settings, { method: "DELETE", path: "/events", headers, keepalive: true }).catch(() => {}),
  );
  // Otherwise the channel, and the subscriptions that count against `max_open`, would outlast a reload.
  globalThis.addEventListener?.("pagehide", () => line.lose("the page was left"), { signal });

  async function read() {
    for (let last = "", breaks = 0; ; breaks++) {
      for await (const { name, id, data } of events) {
        if (name === "gap") throw unreachable("packets were lost with the event stream");
        if (name !== "message") continue;
        [last, breaks] = [id, 0];
        line.receive(checkSize(data, settings.maxMessageBytes));
      }
      if (breaks === REATTACHMENTS) throw unreachable("the event stream keeps breaking");
      await sleep(REATTACHMENT_PAUSE * breaks, signal);
      ({ events } = await attach(last ? { ...headers, "last-event-id": last } : headers));
    }
  }
  read().catch(line.lose);

  return {
    headers,
    async send(body, packets) {
      const response = await request(settings, { body, headers, signal });
      if (response.status === 202) return;
      const error = await refusalIn(response, settings);
      if (response.status === 413 && packets.length > 1) return line.split(packets);
      // The channel is gone, or another tab has changed the cookie. Nothing ran, so the next channel can carry it.
      if (error.reason === "unknown_channel" || error.reason === "foreign_channel") return line.lose(error, packets);
      // Calls fail alone, so that those in flight are still answered. The loss of anything else would be silent.
      line.fail(packets, error);
      if (packets.some((packet) => packet.kind !== "call")) line.lose(error);
    },
  };
}
