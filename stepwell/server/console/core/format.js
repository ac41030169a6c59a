// Numbers, money and times, as people read them.

import { Problem } from "./problem.js";

const MOST_MICROS = 1e15;

export const count = (number) => number.toLocaleString("en-US");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const words = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

export const shortId = (id) => id.slice(0, 12);

export const sum = (numbers) => numbers.reduce((total, one) => total + one, 0);

/** `long_cache_write_tokens` is left out, since it is a part of `cache_write_tokens`. */
export const tokens = (usage) => usage.input_tokens + usage.output_tokens + usage.cache_read_tokens + usage.cache_write_tokens;

const inDollars = (micros, least, most) =>
  `$${(micros / 1e6).toLocaleString("en-US", { minimumFractionDigits: least, maximumFractionDigits: most })}`;

export const exactDollars = (micros) => inDollars(micros, 2, 6);

/** Read names that were typed with commas between them. */
export const parseNames = (text) => text.split(",").map((one) => one.trim()).filter(Boolean);

/** Rounded, but never to nothing. */
export function dollars(micros) {
  const digits = micros >= 1e6 || micros % 10_000 === 0 ? 2 : micros >= 100 ? 4 : 6;
  return inDollars(micros, digits, digits);
}

/** Read dollars as micros. A comma only groups thousands: "1,50" is refused, never read as 150. */
export function parseDollars(text) {
  const found = /^\$?(\d{1,10}|[1-9]\d{0,2}(?:,\d{3})+|(?=\.))(?:\.(\d{1,6}))?$/.exec(text.trim());
  if (!found) throw new Problem(commaAdvice(text) ?? "Give an amount in dollars, such as 25 or 0.50, with a dot for cents.");
  const micros = Number(found[1].replaceAll(",", "") + (found[2] ?? "").padEnd(6, "0"));
  if (micros > MOST_MICROS) throw new Problem("Give at most a billion dollars.");
  return micros;
}

/** What to write in place of a number with a decimal comma. */
export function commaAdvice(text) {
  const found = /^\$?(-?\d+),(\d{1,2}|\d{4,})$/.exec(text.trim());
  return found && `Use a dot and not a comma: ${found[1]}.${found[2]}`;
}

export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 10_000) return `${(ms / 1000).toFixed(1)} s`;
  const seconds = Math.round(ms / 1000);
  const [days, hours] = [Math.floor(seconds / 86_400), Math.floor(seconds / 3600) % 24];
  const parts = [[days, "d"], [hours, "h"], [Math.floor(seconds / 60) % 60, "min"], [seconds % 60, "s"]];
  const first = parts.findIndex(([amount]) => amount);
  return parts.slice(first, first + 2).filter(([amount]) => amount).flat().join(" ");
}

const UNITS = [["day", 86_400], ["hour", 3600], ["minute", 60], ["second", 1]];
const relativeTime = new Intl.RelativeTimeFormat("en");

export function relative(moment) {
  const seconds = (Date.parse(moment) - Date.now()) / 1000;
  if (Math.abs(seconds) < 5) return "just now";
  const [unit, size] = UNITS.find(([, length]) => Math.abs(seconds) >= length);
  return relativeTime.format(Math.round(seconds / size), unit);
}
