// Calls to the server, with the tab's key.

const KEY = "banditd-key";
const GIVE_UP_MS = 30_000;
let clockLead = 0;

export const key = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

export const serverNow = () => Date.now() + clockLead;

// JavaScript would round a long integer id, so it keeps its digits.
const exactIds = (_, value, context) =>
  typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source) ? JSON.rawJSON(context.source) : value;
export const idText = (id) => id.rawJSON ?? String(id);

export async function call(path, { method = "GET", body, query = {}, signal } = {}) {
  // A header holds bytes, one to a character.
  const headers = key.get() ? { authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key.get()))}` } : {};
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const limits = [AbortSignal.timeout(GIVE_UP_MS), signal].filter(Boolean);
  let response, reply;
  try {
    response = await fetch(search.size ? `${path}?${search}` : path, { method, headers, body, signal: AbortSignal.any(limits) });
    reply = JSON.parse(await response.text(), /^(decisions|units)\/|\/(arms|campaigns)$/.test(path) ? exactIds : undefined);
  } catch {
    throw new Error("The server does not answer.");
  }
  clockLead = Date.parse(response.headers.get("date")) - Date.now() || 0;
  if (response.status === 401) dispatchEvent(new Event("key-refused"));
  if (!response.ok) throw Object.assign(new Error(reply.error?.message ?? response.statusText), { status: response.status });
  return reply;
}
