// Posts to the service, retrying within one deadline.

import { ServiceError, Unreachable } from "./errors.js";
import { checkIds, parseExactly } from "./ids.js";

const PAUSES_MS = [0, 20, 100];
// A longer timer fires at once.
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;
// Node's codes for a request that never left. A browser gives no reason, so there every attempt counts as sent.
const NOT_SENT = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN"];
const NOT_OURS = "The reply is not one of banditd's. Check the URL, and any proxy on the way.";

export interface Attempts {
  /** How many may have reached the service. */
  sent: number;
  /** If false, the request is tried again only while none has. */
  repeatable: boolean;
}

export class Link {
  readonly #url: string;
  readonly #headers: Record<string, string> = { "content-type": "application/json" };
  readonly #caching: RequestInit;

  constructor(
    url: string,
    apiKey: string | undefined,
    readonly timeoutMs: number,
  ) {
    // The error of `new URL` would show the URL, with any password in it.
    if (!/^https?:\/\/[^/@]+(\/|$)/i.test(url) || !succeeds(() => new URL(url))) {
      throw new TypeError("The URL must be an address such as http://127.0.0.1:8000.");
    }
    if (!(timeoutMs > 0 && timeoutMs <= LONGEST_TIMEOUT_MS)) {
      throw new TypeError(`timeoutMs must be a number of milliseconds above 0, not ${timeoutMs}.`);
    }
    const key = apiKey?.trim() ?? "";
    // fetch would refuse such a header with a message that shows the key.
    if (/[^ -~]/.test(key)) throw new TypeError("The API key holds a character that is not printable ASCII.");
    if (key) this.#headers.authorization = `Bearer ${key}`;
    this.#url = new URL(url).href.replace(/\/+$/, "");
    // Next.js would keep one answer for every visitor. Older Cloudflare Workers throw at the option, and keep no POST.
    this.#caching = succeeds(() => new Request(this.#url, { cache: "no-store" })) ? { cache: "no-store" } : {};
  }

  /** A reply without the field `expected` is not the service's. `check` may throw `Unreachable`, to try again. */
  async post<T>(
    path: string,
    fields: object,
    expected: keyof T,
    attempts = { sent: 0, repeatable: true },
    check?: (reply: T) => void,
  ): Promise<T> {
    checkIds(fields);
    const body = JSON.stringify(fields, asJson);
    const deadline = new AbortController();
    const timer = setTimeout(() => deadline.abort(), this.timeoutMs);
    let failure: Unreachable | undefined;
    try {
      for (const pause of PAUSES_MS) {
        if (pause) await sleep(pause * (0.5 + Math.random() / 2), deadline.signal);
        if (deadline.signal.aborted) break;
        try {
          const reply = answer<T>(...(await this.#send(path, body, deadline.signal, attempts)), expected);
          check?.(reply);
          return reply;
        } catch (error) {
          if (!(error instanceof Unreachable)) throw error;
          failure = error;
          // An overloaded service refuses a call before it begins, so there is nothing to void.
          if (error.code === "overloaded") attempts.sent--;
        }
        if (attempts.sent && !attempts.repeatable) break;
      }
    } finally {
      clearTimeout(timer);
    }
    if (deadline.signal.aborted) throw new Unreachable("timeout", `No answer to ${path} within ${this.timeoutMs} ms.`);
    throw failure;
  }

  async #send(path: string, body: string, signal: AbortSignal, attempts: Attempts): Promise<[number, string]> {
    attempts.sent++;
    try {
      const request: RequestInit = { method: "POST", headers: this.#headers, body, signal, redirect: "manual" };
      const response = await fetch(this.#url + path, { ...request, ...this.#caching });
      return [response.status, await response.text()];
    } catch (error) {
      // Next.js stops a page's prerendering by throwing from fetch. A fallback must not be built into the page instead.
      if (typeof error === "object" && error && ("digest" in error || "$$typeof" in error)) throw error;
      const cause = (error as { cause?: { code?: string } }).cause;
      if (NOT_SENT.includes(cause?.code ?? "")) attempts.sent--;
      throw new Unreachable("unreachable", `No answer to ${path}: ${cause?.code ?? cause ?? error}.`);
    }
  }
}

function succeeds(attempt: () => unknown): boolean {
  try {
    attempt();
    return true;
  } catch {
    return false;
  }
}

/** Ends early if `signal` aborts. A sleep in the `background` does not keep Node running. */
export function sleep(ms: number, signal: AbortSignal, background = false): Promise<void> {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve();
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    if (background) (timer as { unref?: () => void }).unref?.();
    signal.addEventListener("abort", wake);
  });
}

/** JSON.stringify alone would send NaN as null, and a Set or a Map as {}. */
function asJson(name: string, value: unknown): unknown {
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new TypeError(`"${name}" is ${value}. Only finite numbers can be sent.`);
  }
  // A request that is repeated from another process must be the same request.
  if (value instanceof Set) return [...value].sort();
  if (value instanceof Map) return Object.fromEntries(value);
  return ArrayBuffer.isView(value) ? Array.from(value as Float64Array) : value;
}

function answer<T>(status: number, text: string, expected: keyof T): T {
  let reply;
  try {
    reply = parseExactly(text);
  } catch {
    reply = null;
  }
  if (status >= 200 && status < 300 && reply?.[expected] !== undefined) return reply;
  const foreign = { code: "unexpected_reply", message: `HTTP ${status}. ${NOT_OURS}` };
  const { code, message } = typeof reply?.error?.code === "string" ? reply.error : foreign;
  throw new (status >= 400 && status < 500 ? ServiceError : Unreachable)(code, message, status);
}
