// WebRTC: a data channel to a host, found through the server's signaling unit.

import { decodeError, misconfigured, unreachable } from "./error.js";
import { MessageBuffer } from "./size.js";
import { sse } from "./sse.js";
import { onAbort, unlessAborted } from "./wait.js";
import { BUFFERED_BYTES, CAPABILITIES, encoder } from "./wire.js";
import { ws } from "./ws.js";

/**
 * @import { Client } from "../wrpc.js"
 * @import { Capabilities, Dial, Line, Message } from "./wire.js"
 */

/** With its header, a fragment fits the 16 KiB that every peer takes. */
const FRAGMENT_BYTES = (16 << 10) - 1;
/** The bits of a fragment's header. */
const [BINARY_FRAGMENT, LAST_FRAGMENT] = [1, 2];

/** @param {Client} signaling @param {Line} line */
async function findHost(signaling, { settings }) {
  const named = settings.peer && { room: settings.peer.room, peer: settings.peer.id };
  const announced = named ?? (await signaling.call("system/transports")).webrtc;
  if (!announced) throw unreachable("it announces no WebRTC host");
  const { room, peer } = announced;
  const { id, members } = await signaling.call("signaling/join", { room });
  const host = members.find((/** @type {{ id: string }} */ member) => member.id === peer);
  if (!host) throw unreachable(`the peer "${peer}" is not in the room "${room}"`);
  const iceServers = [host.data?.iceServers, settings.iceServers].flatMap((list) => list ?? []);
  return { route: { to: peer, address: host.address, room }, initiates: id < peer, iceServers };
}

/** Exchanges signals until the channel for this end's calls is open. @param {Client} signaling @param {Line} line */
async function negotiate(signaling, line) {
  const { route, initiates, iceServers } = await findHost(signaling, line);
  const connection = new RTCPeerConnection({ iceServers });
  onAbort(line.signal, () => connection.close());
  const channels = [0, 1].map((id) => connection.createDataChannel("wrpc", { negotiated: true, id }));
  const channel = channels[initiates ? 0 : 1];
  channel.binaryType = "arraybuffer";
  channel.onmessage = reassembler(line);
  channel.onclose = () => line.lose("the data channel closed");
  connection.onconnectionstatechange = () => connection.connectionState === "failed" && line.lose("ICE failed");
  const opened = new Promise((resolve) => (channel.onopen = resolve));
  /** @type {Capabilities} */
  const capabilities = {};

  /** Candidates may still come when signaling is over. @param {object} message */
  const tell = (message) => void signaling.emit("signaling/signal", { ...route, message }).catch(() => {});
  const describe = async () => {
    await connection.setLocalDescription();
    tell({ type: "description", description: connection.localDescription, caps: CAPABILITIES });
  };
  /** @param {any} message */
  const hear = async (message) => {
    if (message.type === "close") throw message.error ? decodeError(message.error) : unreachable("the peer declined");
    // A candidate that is of no use leaves the others.
    if (message.type === "candidate") await connection.addIceCandidate(message.candidate).catch(() => {});
    if (message.type !== "description") return;
    Object.assign(capabilities, message.caps);
    await connection.setRemoteDescription(message.description);
    if (!initiates) await describe();
  };
  connection.onicecandidate = ({ candidate }) => candidate?.candidate && tell({ type: "candidate", candidate });
  signaling.on(
    "signaling/signal",
    ({ address, message }) => address === route.address && hear(message).catch(line.lose),
  );
  if (initiates) await describe();
  else tell({ type: "connect" });
  await opened;
  return { channel, capabilities };
}

/** @param {Line} line @returns {(event: MessageEvent) => void} */
function reassembler({ settings, receive, progress, lose }) {
  const message = new MessageBuffer(settings.maxMessageBytes);
  return ({ data }) => {
    const fragment = new Uint8Array(data instanceof ArrayBuffer ? data : []);
    if (!(fragment[0] <= (BINARY_FRAGMENT | LAST_FRAGMENT))) return lose("what it sent is not a wRPC fragment");
    message.append(fragment.subarray(1));
    try {
      if (fragment[0] & LAST_FRAGMENT) receive(message.take(Boolean(fragment[0] & BINARY_FRAGMENT)));
      else progress();
    } catch (error) {
      lose(error);
    }
  };
}

export const webrtc = /** @type {const} */ ({ name: "webrtc", dial: dialWebRtc });

/** @type {Dial} */
async function dialWebRtc(line) {
  if (!globalThis.RTCPeerConnection) throw misconfigured("there is no WebRTC here");
  const signaling = await line.connect({ transports: [ws, sse], reconnect: false, onConnect: undefined });
  const negotiation = unlessAborted(line.signal, negotiate(signaling, line));
  const { channel, capabilities } = await negotiation.finally(() => void signaling.close());
  channel.bufferedAmountLowThreshold = BUFFERED_BYTES / 2;
  /** @param {string} name */
  const next = (name) =>
    unlessAborted(line.signal, new Promise((resolve) => channel.addEventListener(name, resolve, { once: true })));

  /** @param {Message} message */
  async function write(message) {
    const [kind, bytes] = typeof message === "string" ? [0, encoder.encode(message)] : [BINARY_FRAGMENT, message];
    for (let at = 0; at < bytes.length; at += FRAGMENT_BYTES) {
      const piece = bytes.subarray(at, at + FRAGMENT_BYTES);
      const fragment = new Uint8Array(1 + piece.length);
      fragment[0] = kind | (at + piece.length === bytes.length ? LAST_FRAGMENT : 0);
      fragment.set(piece, 1);
      channel.send(fragment);
      if (channel.bufferedAmount > BUFFERED_BYTES) await next("bufferedamountlow");
    }
  }

  // The fragments of two messages must not alternate.
  let written = Promise.resolve();
  return {
    carriesStreams: true,
    capabilities,
    send: (message) => (written = written.then(() => write(message))),
    finish() {
      channel.close();
      return next("close");
    },
  };
}
