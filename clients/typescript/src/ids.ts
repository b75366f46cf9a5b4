// Ids past 2^53, which a number cannot hold. To the service, an integer and its digits as a string are the same id.

// The service's fields that hold ids, or lists of them.
const ID_FIELDS = ["arm", "baseline", "exclude", "from", "rollout_key", "similar_to", "unit", "without"];
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** Gives the id, or the lists of ids, back. Throws for a number that has been rounded, or may have been. */
export function exact<T>(name: string, id: T): T {
  if (Array.isArray(id) || id instanceof Set || ArrayBuffer.isView(id)) {
    for (const each of id as Iterable<unknown>) exact(name, each);
  } else if (typeof id === "number" && Number.isInteger(id) && !Number.isSafeInteger(id)) {
    throw new TypeError(`"${name}" has ${id}, which is too large for a number to hold exactly. Give it as a string.`);
  }
  return id;
}

/** A context is left alone: its numbers are amounts, which the service holds no more exactly than we do. */
export function checkIds(request: object): void {
  const fields = request as Record<string, unknown>;
  for (const name of ID_FIELDS) exact(name, fields[name]);
  for (const arm of itemsOf(fields.arms)) exact("arms", (arm as { id?: unknown } | null)?.id ?? arm);
  for (const test of itemsOf(fields.where)) exact("where", (test as { all?: unknown } | null)?.all ?? test);
}

function itemsOf(value: unknown): unknown[] {
  return value instanceof Set || value instanceof Map ? [...value.values()] : Object.values(value ?? {});
}

/** As JSON.parse, but an integer that it would round becomes a string. */
export function parseExactly(text: string): any {
  const isRounded = (token: string) => /^-?\d{16,}$/.test(token) && !Number.isSafeInteger(Number(token));
  return JSON.parse(text.replace(STRING_OR_NUMBER, (token) => (isRounded(token) ? `"${token}"` : token)));
}
