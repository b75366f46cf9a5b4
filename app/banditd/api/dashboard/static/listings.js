// The rules of single arms, for those in the table that the first page of a long list does not hold.

import { call, idText } from "./api.js";
import { feed } from "./feed.js";

const AT_ONCE = 4;

// The list is paged in the order of ids, so the page that starts just before an id begins with it. Null if unlisted.
export async function listingOf(path, arm, signal) {
  const letters = [...arm], last = letters.pop().codePointAt(0);
  const after = letters.join("") + (last ? `${String.fromCodePoint(last === 0xe000 ? 0xd7ff : last - 1)}\u{10ffff}` : "");
  const { arms } = await call(`${path}/arms`, { query: { after, limit: 1 }, signal });
  return arms.find((each) => idText(each.id) === arm) ?? null;
}

export function listings(path, signal, redraw) {
  const known = new Map();
  let wanted = [];

  async function ask(signal) {
    const queue = [...wanted];
    await Promise.all(Array.from({ length: AT_ONCE }, async () => {
      for (let arm; (arm = queue.shift());) known.set(arm, await listingOf(path, arm, signal));
    }));
  }

  const refresh = feed({ ask, show: redraw, everyMs: 10_000, signal });
  function want(arms) {
    const isNew = arms.some((arm) => !wanted.includes(arm));
    wanted = arms;
    if (isNew) refresh();
  }
  return { get: (arm) => known.get(arm), want, refresh };
}
