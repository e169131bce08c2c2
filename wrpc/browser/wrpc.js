// wrpc's browser client. wrpc.d.ts describes it.

import { Client, connect } from "./src/client.js";
import { WrpcError } from "./src/error.js";

export { Client, WrpcError, connect };
