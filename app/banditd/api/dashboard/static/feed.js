// Asking the server again and again, and knowing when the last answer is no longer live.

import { clock } from "./format.js";

const PATIENCE_MS = 3000;

// Calls `show(answer, trouble)` until `signal` aborts. `answer` is the last one, if any. `trouble` is null while it is
// live. Returns a function that asks again at once, dropping the call in flight, and with `{forget: true}` the answer too.
export function feed({ ask, show, everyMs, signal }) {
  let answer = null, answeredAt, timer, current;

  function report(error) {
    const age = answer ? ` These figures are from ${clock(answeredAt)}, and are not live.` : "";
    show(answer, { message: error.message + age, status: error.status });
  }

  async function refresh({ forget = false } = {}) {
    clearTimeout(timer);
    current?.abort();
    if (signal.aborted) return;
    if (forget) show(answer = null, null);
    if (document.hidden) return;
    current = new AbortController();
    const mine = AbortSignal.any([signal, current.signal]);
    const watchdog = setTimeout(() => mine.aborted || report(new Error("The server is slow to answer.")), PATIENCE_MS);
    const { reply, error } = await ask(mine).then((reply) => ({ reply }), (error) => ({ error }));
    clearTimeout(watchdog);
    if (mine.aborted) return;
    timer = setTimeout(refresh, everyMs);
    if (error?.status === 404) answer = null;
    if (error) return report(error);
    [answer, answeredAt] = [reply, Date.now()];
    show(answer, null);
  }

  document.addEventListener("visibilitychange", () => {
    if (document.hidden) return;
    if (answer && Date.now() - answeredAt > everyMs + PATIENCE_MS) report(new Error("Catching up."));
    refresh();
  }, { signal });
  refresh();
  return refresh;
}
