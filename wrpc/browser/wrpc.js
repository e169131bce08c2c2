// wrpc's client, with every transport under its name. wrpc.d.ts describes it.

import { Client, connect } from "./src/client.js";
import { WrpcError } from "./src/error.js";
import { http } from "./src/http.js";
import { NAMED_TRANSPORTS } from "./src/settings.js";
import { sse } from "./src/sse.js";
import { webrtc } from "./src/webrtc.js";
import { webtransport } from "./src/webtransport.js";
import { ws } from "./src/ws.js";

for (const dialer of [http, ws, sse, webtransport, webrtc]) NAMED_TRANSPORTS.set(dialer.name, dialer);

export { Client, WrpcError, connect };
