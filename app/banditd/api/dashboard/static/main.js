// Signing in, and choosing the page. Leaving a page aborts all that it has in flight.

import { address } from "./address.js";
import { key } from "./api.js";
import { banditPage } from "./bandit.js";
import { $, say } from "./dom.js";
import { LOOKUPS } from "./lookup.js";
import { overviewPage } from "./overview.js";
import { offerThemes } from "./theme.js";

let page = null;

function warn(message) {
  say($("#problem"), message);
  $("main").classList.toggle("stale", Boolean(message));
}

function leave() {
  page?.life.abort();
  page = null;
  $("main").replaceChildren();
  document.title = "banditd";
  warn("");
}

function open() {
  leave();
  $("#sign-in").hidden = true;
  $("#change-key").hidden = $("#sign-out").hidden = !key.get();
  const [{ name }, life] = [address(), new AbortController()];
  if (name) document.title = `${name} · banditd`;
  const build = LOOKUPS.get(name) ?? (name ? banditPage : overviewPage);
  page = { name, life, follow: build($("main"), { name, warn, signal: life.signal }) };
}

function askForKey() {
  leave();
  $("#change-key").hidden = $("#sign-out").hidden = true;
  $("#keep-key").hidden = !key.get();
  $("#sign-in").hidden = false;
  $("#key").focus();
}

function signOut() {
  key.forget();
  askForKey();
}

addEventListener("hashchange", () => {
  if (!page) return;
  if (page.name === address().name) return page.follow();
  open();
  $("main").focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener("key-refused", () => {
  if (!page) return;
  const hadKey = key.get();
  signOut();
  if (hadKey) warn("That key is wrong.");
});
addEventListener("key-wanted", askForKey);
$("#change-key").addEventListener("click", askForKey);
$("#sign-out").addEventListener("click", signOut);
$("#keep-key").addEventListener("click", open);
$("#sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  key.set($("#key").value.trim());
  event.target.reset();
  open();
});

offerThemes($("#theme"));
open();
