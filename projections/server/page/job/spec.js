// A stored spec, or a part of one, laid out like YAML.

import { h } from "../lib/dom.js";
import { exactBytes, exactDuration } from "../lib/format.js";

const UNITS = [["_ms", exactDuration], ["_bytes", exactBytes], ["_millis", (millis) => String(millis / 1000)]];
/** Text that needs no quotes to show where it begins and ends. */
const PLAIN = /^[\w./$@-][\w./${}@:=+-]*$/;

/** A field's name and value, with the unit moved from the one to the other. */
export function withUnit(name, value) {
  const [suffix, show] = (typeof value === "number" && UNITS.find(([suffix]) => name.endsWith(suffix))) || [];
  return suffix ? [name.slice(0, -suffix.length), show(value)] : [name, value];
}

const isScalar = (value) => value === null || typeof value !== "object";
const hasLines = (value) => typeof value === "string" && value.includes("\n");

function scalar(value) {
  if (typeof value !== "string" || PLAIN.test(value)) return String(value);
  return /['\p{C}]/u.test(value) ? JSON.stringify(value) : `'${value}'`;
}

/** Null for a value that takes lines of its own. */
function inline(value) {
  if (isScalar(value)) return hasLines(value) ? null : scalar(value);
  if (!Array.isArray(value)) return Object.keys(value).length ? null : "{}";
  return value.every((item) => isScalar(item) && !hasLines(item)) ? `[${value.map(scalar).join(", ")}]` : null;
}

/** Each line is a list of pieces. */
function lines(value) {
  if (inline(value) !== null) return [[inline(value)]];
  if (hasLines(value)) return value.replace(/\n$/, "").split("\n").map((line) => [line]);
  const indented = (line) => ["  ", line];
  if (Array.isArray(value)) {
    return value.flatMap((item) => {
      const [first, ...rest] = hasLines(item) ? [["|"], ...lines(item)] : lines(item);
      return [["- ", first], ...rest.map(indented)];
    });
  }
  return Object.entries(value).flatMap((entry) => {
    const [name, field] = withUnit(...entry);
    const key = h("span.key", `${scalar(name)}:`);
    return inline(field) === null ? [[key, hasLines(field) && " |"], ...lines(field).map(indented)] : [[key, ` ${inline(field)}`]];
  });
}

export const specLines = (value) => lines(value).map((line, place) => [place > 0 && "\n", line]);
