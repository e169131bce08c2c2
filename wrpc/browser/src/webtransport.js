// WebTransport: one stream of messages with a length and a kind, and datagrams.

import { fromBase64, joinBytes } from "./attachments.js";
import { misconfigured, unreachable } from "./error.js";
import { exchange } from "./http.js";
import { writeJson } from "./json.js";
import { MessageBuffer, checkSize } from "./size.js";
import { onAbort } from "./wait.js";
import { CAPABILITIES, chunksOf, encoder, utf8 } from "./wire.js";

/** @import { Capabilities, Dial, Line, Message } from "./wire.js" */

const HEADER_BYTES = 5;
/** The kinds of message. */
const [TEXT, BINARY, OFFER] = [0, 1, 2];
/** The most that `wrpc_h` may hold. */
const DECLARED_BYTES = 2048;
/** A browser drops a larger datagram than the path takes without a word. */
const DATAGRAM_BYTES = 1150;

/** Asked before each attempt, since a self-signed certificate changes. @param {Line} line */
async function discover({ settings, signal }) {
  const answer = await exchange(settings, '{"type":"call","id":1,"method":"system/transports"}', signal);
  const announced = JSON.parse(answer).result?.webtransport;
  if (!announced) throw unreachable("it announces no WebTransport");
  const { url = `https://${settings.url.hostname}:${announced.port}${announced.path}`, certificateHash } = announced;
  const value = certificateHash && fromBase64(certificateHash);
  return { url: new URL(url), options: value ? { serverCertificateHashes: [{ algorithm: "sha-256", value }] } : {} };
}

/** @param {ReadableStream<Uint8Array>} stream @param {Line} line @param {(offer: Capabilities) => void} agree */
async function readMessages(stream, { settings, receive, progress }, agree) {
  const [header, message] = [new Uint8Array(HEADER_BYTES), new MessageBuffer(settings.maxMessageBytes)];
  let [headerBytes, missing] = [0, 0];
  for await (const chunk of chunksOf(stream)) {
    progress();
    for (let at = 0; at < chunk.length;) {
      if (missing === 0) {
        header[headerBytes] = chunk[at++];
        headerBytes = (headerBytes + 1) % HEADER_BYTES;
        if (headerBytes === 0) missing = new DataView(header.buffer).getUint32(0);
        continue;
      }
      const piece = chunk.subarray(at, at + missing);
      [at, missing] = [at + piece.length, missing - piece.length];
      message.append(piece);
      if (missing > 0) continue;
      const whole = message.take(header[4] === BINARY);
      // A server that has any capabilities sends them before its first pong.
      if (whole === '{"type":"pong"}') agree({});
      if (header[4] === OFFER) agree(JSON.parse(String(whole)));
      else receive(whole);
    }
  }
}

/** @param {ReadableStream<Uint8Array>} datagrams @param {Line} line */
async function readDatagrams(datagrams, { settings, receive }) {
  for await (const datagram of chunksOf(datagrams)) {
    if (datagram[0] === 0) receive(checkSize(utf8.decode(datagram.subarray(1)), settings.maxMessageBytes));
  }
}

export const webtransport = /** @type {const} */ ({ name: "webtransport", dial: dialWebTransport });

/** @type {Dial} */
async function dialWebTransport(line) {
  if (!globalThis.WebTransport) throw misconfigured("WebTransport needs a browser that has it, on HTTPS or localhost");
  const { url, options } = await discover(line);
  const { token, headers, meta } = line.settings;
  const signedIn = { ...headers, authorization: `Bearer ${token}` };
  const fits = JSON.stringify(signedIn).length <= DECLARED_BYTES;
  const declared = token && fits ? signedIn : headers;
  // The handshake has no other place for them. It goes straight to the server, so no proxy logs this URL.
  if (declared) url.searchParams.set("wrpc_h", JSON.stringify(declared));
  if (meta) url.searchParams.set("wrpc_meta", writeJson(meta));

  const session = new WebTransport(url, options);
  onAbort(line.signal, () => session.close());
  // The stream's end reports the same, after the last packets.
  session.closed.catch(() => {});
  await session.ready;
  const stream = await session.createBidirectionalStream();
  /** @type {Capabilities} */
  const capabilities = {};
  /** @type {(offer: Capabilities) => void} */
  let agree = () => {};
  const agreed = new Promise((resolve) => (agree = (offer) => resolve(Object.assign(capabilities, offer))));
  const read = readMessages(stream.readable, line, agree).then(() => line.lose("the session ended"), line.lose);
  readDatagrams(session.datagrams.readable, line).catch(() => {});

  const messages = stream.writable.getWriter();
  /** @type {{ writable: WritableStream, createWritable?: () => WritableStream, maxDatagramSize: number }} */
  const duplex = session.datagrams;
  const datagrams = (duplex.createWritable?.() ?? duplex.writable).getWriter();
  // The server sees the stream only once something is written to it, and waits 10 seconds for that.
  await Promise.all([write(OFFER, JSON.stringify(CAPABILITIES)), write(TEXT, '{"type":"ping"}')]);

  /** @param {number} kind @param {Message} message */
  function write(kind, message) {
    const frame =
      typeof message === "string"
        ? encoder.encode("\0".repeat(HEADER_BYTES) + message)
        : joinBytes([new Uint8Array(HEADER_BYTES), message]);
    frame[4] = kind;
    new DataView(frame.buffer).setUint32(0, frame.length - HEADER_BYTES);
    return messages.write(frame);
  }

  return {
    lacksToken: Boolean(token) && !fits,
    carriesStreams: true,
    capabilities,
    agreed,
    send: (message) => write(typeof message === "string" ? TEXT : BINARY, message),
    sendDatagram(packet) {
      const datagram = encoder.encode(`\0${packet}`);
      if (datagram.length > Math.min(duplex.maxDatagramSize, DATAGRAM_BYTES)) return false;
      datagrams.write(datagram).catch(() => {});
      return true;
    },
    finish: () => messages.close().then(() => read),
  };
}
