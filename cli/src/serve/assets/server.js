// Speaks to the server, with the token that came in the page's address.

/** @typedef {{ id: string, status: string, open_question_count: number }} Change */
/** @typedef {{ agent: string, requested: number, html: string }} Reply */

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
 * @param {string} html
 */
export const fragment = (html) => Object.assign(document.createElement("template"), { innerHTML: html }).content;

/** @param {Response} response */
export const drawing = async (response) => fragment(await response.text());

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
 * of its tabs. The same connection brings the replies of one agent. Returns the function that says which.
 * @param {(change: Change) => void} changed
 * @param {(reply: Reply) => void} replied
 * @param {(isConnected: boolean) => void} connected
 * @returns {(agent: string) => void}
 */
export function follow(changed, replied, connected) {
  /** @type {EventSource | undefined} */
  let source;
  /** @type {string | undefined} */
  let agent;
  const listen = () => {
    source?.close();
    if (document.hidden) return;
    const reply = agent ? `&reply=${encodeURIComponent(agent)}` : "";
    source = new EventSource(`/api/events?token=${encodeURIComponent(token())}${reply}`);
    source.onmessage = (event) => changed(JSON.parse(event.data));
    source.addEventListener("reply", (event) => replied({ ...JSON.parse(event.data), agent }));
    source.onopen = () => connected(true);
    source.onerror = () => connected(false);
  };
  document.addEventListener("visibilitychange", listen);
  // Another tab has been given the token of a server that was started again.
  addEventListener("storage", ({ key }) => key === "token" && listen());
  return (wanted) => {
    if (wanted === agent) return;
    agent = wanted;
    listen();
  };
}

/** @param {unknown} error */
export const cause = (error) => (error instanceof Error ? error.message : String(error));
