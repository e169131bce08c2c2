// wrpc's client, with its transports as values that a bundler can leave out. core.d.ts describes it.

export { Client, connect } from "./src/client.js";
export { WrpcError } from "./src/error.js";
export { http } from "./src/http.js";
export { sse } from "./src/sse.js";
export { webrtc } from "./src/webrtc.js";
export { webtransport } from "./src/webtransport.js";
export { ws } from "./src/ws.js";
