// Numbers as the terminal report writes them.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

function inUnits(bytes) {
  let unit = 0;
  for (; bytes >= 1024; ++unit) bytes /= 1024;
  return [bytes, UNITS[unit]];
}

export function size(bytes) {
  if (bytes === null) return "–";
  const [number, unit] = inUnits(bytes);
  return `${unit === "B" ? number : number.toFixed(2)} ${unit}`;
}

export function roundSize(bytes) {
  const [number, unit] = inUnits(bytes);
  return `${Number(number.toFixed(2))} ${unit}`;
}

export function commas(number) {
  return number.toLocaleString("en-US");
}

export function counted(count, noun) {
  return `${commas(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function percent(part, whole) {
  return whole === 0 ? "–" : `${(100 * part / whole).toFixed(1)}%`;
}

export function duration(us) {
  return us < 1e6 ? `${(us / 1e3).toFixed(2)} ms` : `${(us / 1e6).toFixed(2)} s`;
}
