// Reports impressions and clicks with no key. It imports nothing, so a page can load this one file.

export interface TrackOptions {
  /** The id of a `public` decision. By default, the element's `data-decision`. */
  decisionId?: string;
  /** The element's place in a slate, from 0. By default, its `data-slot`. */
  slot?: number;
  /** The bandit's `public_reward`. 1 by default. */
  reward?: number;
}

const FALLBACK_ID = "~none";
const MIDDLE_BUTTON = 1;

/** Activates the element's decision when it comes into view, and rewards a click. Returns a function that stops. */
export function track(element: HTMLElement, url: string, options: TrackOptions = {}): () => void {
  const { decision, slot: place } = element.dataset;
  const { decisionId = decision, slot = place ? Number(place) : undefined, reward = 1 } = options;
  if (!decisionId) throw new TypeError("Give the element a data-decision attribute, or pass decisionId.");
  if (slot !== undefined && !Number.isInteger(slot)) throw new TypeError("A slot is a whole number, from 0.");
  if (decisionId === FALLBACK_ID) return () => {};

  // A beacon is delivered even though the click leaves the page.
  const send = (path: string, fields: object) =>
    navigator.sendBeacon(url.replace(/\/+$/, "") + path, JSON.stringify({ decision_id: decisionId, ...fields }));

  let activated = false;
  const activate = () => {
    activated ||= send("/activate", slot === undefined ? {} : { slots: [slot] });
    if (activated) observer.disconnect();
  };
  const observer = new IntersectionObserver((entries) => {
    if (entries.some((entry) => entry.isIntersecting)) activate();
  });
  observer.observe(element);

  const onClick = (event: MouseEvent) => {
    // Away from a link, the middle button only scrolls.
    const onLink = event.composedPath().some((node) => node instanceof Element && node.matches(":any-link"));
    if (event.type === "auxclick" && !(event.button === MIDDLE_BUTTON && onLink)) return;
    activate();
    // The fixed id makes a second click a duplicate, also where rewards are summed.
    send("/reward", { reward, slot, reward_id: "click" });
  };
  // Enter on a link and Space on a button fire "click" too. Capturing hears a click that a child stops.
  const listening = new AbortController();
  for (const type of ["click", "auxclick"] as const) {
    element.addEventListener(type, onClick, { capture: true, signal: listening.signal });
  }
  return () => {
    observer.disconnect();
    listening.abort();
  };
}
