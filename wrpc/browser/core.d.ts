// The client with no transport of its own, so that a bundle holds only those that it imports. `transports` is then
// required, and lists values in the place of names: `connect("/api", { transports: [ws, sse] })`.

import type { Dialer } from "./wrpc.js";

export * from "./wrpc.js";

/** Calls as HTTP requests. */
export const http: Dialer;
/** WebSocket. */
export const ws: Dialer;
/** Server-sent events. */
export const sse: Dialer;
/** WebTransport. */
export const webtransport: Dialer;
/** WebRTC. It signals over `ws` or `sse`, so a bundle holds those too. */
export const webrtc: Dialer;
