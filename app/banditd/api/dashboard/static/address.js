// The fragment holds the view, so that Back and links work: #/?search=TEXT, #NAME?by=&metric=&span=&arm=,
// #/decision?id=&bandit= or #/unit?id=

export function address() {
  const [, name, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { name: name === "/" ? "" : name, choices: Object.fromEntries(new URLSearchParams(query)) };
}

export function linkTo(name, choices = {}) {
  const query = new URLSearchParams(Object.entries(choices).filter(([, value]) => value));
  return `#${name || "/"}${query.size ? `?${query}` : ""}`;
}

export const linkWith = (changes) => linkTo(address().name, { ...address().choices, ...changes });
