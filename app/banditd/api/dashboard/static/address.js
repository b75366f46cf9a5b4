// The fragment holds the view, so that Back and links work: #/?search=TEXT, or #NAME?by=&metric=&span=&arm=

export function address() {
  const [, name, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { name: name === "/" ? "" : name, choices: Object.fromEntries(new URLSearchParams(query)) };
}

export function linkWith(changes) {
  const { name, choices } = address();
  const query = new URLSearchParams(Object.entries({ ...choices, ...changes }).filter(([, value]) => value));
  return `#${name || "/"}${query.size ? `?${query}` : ""}`;
}
