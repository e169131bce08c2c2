const token = /** @type {HTMLInputElement} */ (document.getElementById("-token"));

for (const form of document.forms) {
  const output = /** @type {HTMLOutputElement} */ (form.querySelector("output"));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    output.value = await call(form.action, form.args.value).catch(String);
  });
}

/** Posts the arguments as they were typed, and describes the answer. @param {string} url @param {string} body */
async function call(url, body) {
  // Without `wrpc-call`, a declared route that matches the procedure's path would take the call.
  const headers = new Headers({ "content-type": "application/json", "wrpc-call": "1" });
  if (token.value.trim()) headers.set("authorization", `Bearer ${token.value.trim()}`);
  const response = await fetch(url, { method: "POST", headers, body });
  const answer = JSON.parse(await response.text(), keepDigits);
  return `${response.status}\n${JSON.stringify(answer.error ?? answer.result ?? null, null, 2)}`;
}

/**
 * Keeps a large integer from being rounded.
 * @param {string} _ @param {unknown} value @param {{ source: string }} [context]
 */
function keepDigits(_, value, context) {
  return typeof value === "number" && context ? /** @type {any} */ (JSON).rawJSON(context.source) : value;
}
