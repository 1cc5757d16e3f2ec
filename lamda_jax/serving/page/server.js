// Requests to the server that sent the page, and the key that it may want.

import { byId } from "./elements.js";

/** The response to a GET, or with a body to a POST. Throws an Error whose message is for the user, with the `status`. */
export async function request(path, body, signal) {
  for (;;) {
    const response = await send(path, body, signal);
    if (response.ok) return response;
    if (response.status !== 401) throw Object.assign(new Error(await complaint(response)), { status: response.status });
    await askForKey();
  }
}

export const ask = async (path, body, signal) => (await request(path, body, signal)).json();

async function send(path, body, signal) {
  const key = sessionStorage.getItem("key");
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  try {
    return await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  } catch (error) {
    throw signal?.aborted ? error : new Error("The server cannot be reached. Is it still running?");
  }
}

async function complaint(response) {
  if (response.status === 429) return `The server is busy. Try again in ${response.headers.get("Retry-After") ?? 1} s.`;
  const { error } = await response.json().catch(() => ({}));
  return error?.message ?? `The server answered with status ${response.status}.`;
}

async function askForKey() {
  const dialog = byId("key-dialog");
  if (!dialog.open) {
    const wasWrong = sessionStorage.getItem("key");
    byId("key-note").textContent = wasWrong ? "That key was not accepted." : "It is kept until you close this tab.";
    byId("key").value = dialog.returnValue = "";
    dialog.showModal();
  }
  await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
  if (!dialog.returnValue) throw new Error("This server needs an API key.");
  sessionStorage.setItem("key", byId("key").value.trim());
}
