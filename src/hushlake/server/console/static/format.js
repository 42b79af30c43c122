// Values as text. Stored values are shown in full; only estimates and scores are rounded.

const LOCALE = "en-US";

export const count = (value) => value.toLocaleString(LOCALE);
export const plural = (value, one, many = `${one}s`) => `${count(value)} ${value === 1 ? one : many}`;
export const percent = (share) =>
  share.toLocaleString(LOCALE, { style: "percent", maximumFractionDigits: 1 });
export const isNumber = (value) => typeof value === "number" || typeof value === "bigint";
export const isNested = (value) => value !== null && typeof value === "object";

/** Two decimals, or three significant digits if that tells more. */
export function rounded(value) {
  if (!isNumber(value)) return value == null ? "–" : exact(value);
  const digits = { maximumFractionDigits: 2, maximumSignificantDigits: 3, roundingPriority: "morePrecision" };
  return value.toLocaleString(LOCALE, digits);
}

export const rough = (value) => value.toLocaleString(LOCALE, { maximumSignificantDigits: 3 });

export function exact(value) {
  if (!isNested(value)) return String(value);
  return JSON.stringify(value, (_, each) => (typeof each === "bigint" ? JSON.rawJSON(String(each)) : each));
}

/** A value where it stands alone, as in a facet or on an axis. */
export const named = (value) => (value === null ? "(no value)" : value === "" ? "(empty)" : exact(value));

/** The server's times are in UTC. */
export const time = (iso) => iso.replace("T", " ").replace(/(\.\d+)?(Z|\+00:00)$/, "");

export const inTimezone = (text, timezone) => (timezone ? `${text} (${timezone})` : text);

export const epsilon = (value) => String(Number(value.toPrecision(6)));
export const delta = (value) => (value ? Number(value.toPrecision(3)).toExponential() : "0");
export const cost = (each) =>
  `ε\u00a0${epsilon(each.epsilon)}${each.delta ? `, δ\u00a0${delta(each.delta)}` : ""}`;
