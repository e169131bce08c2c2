// The connection to the server. Every name, argument, result and error is typed by api.ts, which is generated.

import { QueryClient } from "@tanstack/react-query";
import * as React from "react";
import { Client, sse, ws } from "wrpc/core";
import { createQueries } from "wrpc/query";
import { createHooks } from "wrpc/react";
import type { Api } from "./api";

export const client = new Client<Api>("/api", { transports: [ws, sse] });
export const api = createQueries(client);
export const { useConnectionState, useEvent, usePresence, useSubscription } = createHooks(React, client);

export const cache = new QueryClient();

/** Loads again all that is shown. The server's events say only that something has changed. */
export const refresh = () => void cache.invalidateQueries();

// Events may have been missed while there was no connection.
client.onState(({ status }) => status === "connected" && refresh());
