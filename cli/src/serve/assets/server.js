// Speaks to the server, with the token that came in the page's address.

/** @typedef {{ id: string, status: string, open_question_count: number }} Change */

const address = new URL(location.href);
const given = address.searchParams.get("token");
if (given) {
  // Storage belongs to one port, which a cookie does not. The address is cleaned so that it can be shown and shared.
  history.replaceState(null, "", address.pathname + address.hash);
  // Any link can bring a token, and a wrong one must not replace the right one.
  const tried = await fetch("/api/benchmarks", { headers: { authorization: `Bearer ${encodeURIComponent(given)}` } });
  if (tried.ok) localStorage.setItem("token", given);
}
const token = () => localStorage.getItem("token") ?? "";

/**
 * Gives the response, or throws an error that names the cause.
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 * @returns {Promise<Response>}
 */
export async function request(method, path, body) {
  const headers = { authorization: `Bearer ${token()}`, "content-type": "application/json" };
  const response = await fetch(path, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The server cannot be reached. Is `bogie serve` still running?");
  });
  if (response.status === 401) throw new Error("Open the address that `bogie serve` printed, with its token.");
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

/**
 * HTML that the server has drawn, with all its text escaped.
 * @param {Response} response
 * @returns {Promise<DocumentFragment>}
 */
export async function drawing(response) {
  const template = document.createElement("template");
  template.innerHTML = await response.text();
  return template.content;
}

/** @param {string} path */
export async function download(path) {
  const response = await request("GET", path);
  const link = document.createElement("a");
  link.download = response.headers.get("content-disposition")?.split('"')[1] ?? "";
  link.href = URL.createObjectURL(await response.blob());
  link.click();
  URL.revokeObjectURL(link.href);
}

/**
 * Hears of each run and each change to one, while the page can be seen: a browser has only six connections for all
 * of its tabs.
 * @param {(change: Change) => void} changed
 * @param {(isConnected: boolean) => void} connected
 */
export function follow(changed, connected) {
  /** @type {EventSource | undefined} */
  let source;
  const listen = () => {
    source?.close();
    if (document.hidden) return;
    source = new EventSource(`/api/events?token=${encodeURIComponent(token())}`);
    source.onmessage = (event) => changed(JSON.parse(event.data));
    source.onopen = () => connected(true);
    source.onerror = () => connected(false);
  };
  document.addEventListener("visibilitychange", listen);
  // Another tab has been given the token of a server that was started again.
  addEventListener("storage", listen);
  listen();
}

/** @param {unknown} error */
export const cause = (error) => (error instanceof Error ? error.message : String(error));
