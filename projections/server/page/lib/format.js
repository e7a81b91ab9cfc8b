// Numbers, sizes and times as people read them.

const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const SIZES = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const SPANS = [["d", 86_400_000], ["h", 3_600_000], ["m", 60_000], ["s", 1000]];

export const number = (value) => NUMBER.format(value);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const cores = (millis) => number(millis / 1000);
export const score = (thousandths) => (thousandths / 1000).toFixed(3);
export const words = (snakeCase) => snakeCase.replaceAll("_", " ");
export const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);

export function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(count || 1) / 10), SIZES.length - 1);
  return `${number(Math.round((count / 1024 ** power) * 10) / 10)} ${SIZES[power]}`;
}

/** One of a queue's or an instance's amounts. */
export function amount(dimension, value) {
  if (dimension === "cpu") return cores(value);
  return dimension === "memory" || dimension === "disk" ? bytes(value) : number(value);
}

export function amounts(all) {
  return Object.entries(all).map(([name, value]) => `${name} ${amount(name, value)}`).join(", ");
}

export function duration(millis) {
  const [unit, size] = SPANS.find(([, size]) => millis >= size) ?? ["ms", 1];
  return `${Math.max(0, Math.floor(millis / size))}${unit}`;
}

/** In the largest unit that loses nothing. */
function exactly(value, units) {
  const [unit, size] = (value && units.find(([, size]) => value % size === 0)) || units.at(-1);
  return `${value / size}${unit}`;
}

export const exactDuration = (millis) => exactly(millis, [...SPANS, ["ms", 1]]);
export const exactBytes = (count) => exactly(count, SIZES.map((unit, power) => [unit, 1024 ** power]).reverse());

/** In the browser's zone: 2026-12-25T10:00:00.123. */
export function localTime(time) {
  const date = new Date(time);
  return new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, -1);
}

export const clock = (time) => localTime(time).slice(11, 19);
export const preciseClock = (time) => localTime(time).slice(11);
export const dateAndClock = (time) => localTime(time).slice(0, 19).replace("T", " ");

export function jobName(namespace, name) {
  return namespace === "default" ? name : `${namespace}:${name}`;
}

/** Like JSON, without the quotes. */
export function compact(value) {
  if (Array.isArray(value)) return `[${value.map(compact).join(", ")}]`;
  if (value === null || typeof value !== "object") return String(value);
  return `{${Object.entries(value).map(([name, field]) => `${name}: ${compact(field)}`).join(", ")}}`;
}

export function obstacle(value) {
  return value.port_in_use ? `port ${value.port_in_use} is in use` : words(compact(value));
}
