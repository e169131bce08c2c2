// Follows the server, and asks for a token if it is turned away.

import { Refusal, credentials, watch } from "./api.js";
import { onAction, pastTense } from "./dialogs.js";
import { find, onSubmit, show, showToned } from "./dom.js";
import { inspect, inspectAgain, showLookup } from "./lookup.js";
import { remember } from "./plot.js";
import { showChanges, showLimited, showLog, showPolicies, showStore } from "./views.js";

/** @import { Overview } from "./api.js" */

const RETRY_MS = 2000;
const TYPING_MS = 300;
const TOAST_MS = 5000;

const search = /** @type {HTMLInputElement} */ (find("#search"));

let following = new AbortController();
/** @type {ReturnType<typeof setTimeout> | undefined} */
let restart;
/** @type {typeof restart} */
let toast;

/** @param {Overview} overview */
function showOverview(overview) {
  find("#sign-in").hidden = true;
  find("main").hidden = false;
  find("main").classList.remove("stale");
  remember(overview);
  showPolicies(overview);
  showLimited(overview, inspect);
  showChanges(find("#changes"), overview.changes, overview.now);
  showLookup(overview);
  showStore(overview);
  showLog(overview);
}

/** Starts to follow the server afresh. @param {number} delay */
function followIn(delay) {
  clearTimeout(restart);
  restart = setTimeout(follow, delay);
}

async function follow() {
  following.abort();
  const own = (following = new AbortController());
  const error = await watch(search.value, own, showOverview).catch((error) => error);
  if (own !== following) return;
  if (error instanceof Refusal && [401, 403].includes(error.code)) {
    find("main").hidden = true;
    find("#sign-in").hidden = false;
    show(find("#denial"), error.message);
    showToned(find("#health"), "Not signed in", "plain");
    return;
  }
  find("main").classList.add("stale");
  showToned(find("#health"), error instanceof Refusal ? `${error.message}. Retrying` : "Reconnecting", "warn");
  followIn(RETRY_MS);
}

onSubmit("#sign-in", (values) => {
  credentials.token = String(values.get("token")).replace(/^\s*Bearer |[^!-~]/gi, "");
  /** @type {HTMLFormElement} */ (find("#sign-in")).reset();
  followIn(0);
});
onAction((action) => {
  show(find("#done"), pastTense(action));
  clearTimeout(toast);
  toast = setTimeout(show, TOAST_MS, find("#done"), "");
  void inspectAgain();
  followIn(0);
});
search.addEventListener("input", () => followIn(TYPING_MS));
followIn(0);
