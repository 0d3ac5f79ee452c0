export type Json = Record<string, unknown>;

export const TERMS = ["cost", "max_price", "idempotency_key"];

export function isObject(value: unknown): value is Json {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** In plain JavaScript, a misspelt `cost` would otherwise make a call free. */
export function expectOnly(fields: readonly string[], value: unknown, what: string): void {
  if (!isObject(value)) throw new TypeError(`${what} must be an object`);
  const unknown = Object.keys(value).find((name) => !fields.includes(name));
  if (unknown !== undefined) throw new TypeError(`${what} cannot have "${unknown}", only ${fields.join(", ")}`);
}

/** Gives nothing for a value that JSON cannot hold. `JSON.stringify` alone turns NaN into null, which is "no limit". */
export function exactJson(value: unknown): string | undefined {
  try {
    return JSON.stringify(value, (_name, member: unknown) => {
      if (typeof member === "number" && !Number.isFinite(member)) throw new RangeError("not a JSON number");
      return member;
    });
  } catch {
    return undefined;
  }
}
