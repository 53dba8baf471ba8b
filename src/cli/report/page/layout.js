// What lay where at one moment. A range has `start` and `end` addresses.

// A long trace's page holds the blocks of some moments only.
export function nearestMoment(trace, blocks, event) {
  const regular = Math.min(Math.round(event / blocks.stride) * blocks.stride, trace.events);
  const failure = trace.out_of_memory?.event ?? 0;
  return [trace.peak.event, failure, trace.events, regular].reduce((best, other) =>
    Math.abs(other - event) < Math.abs(best - event) ? other : best
  );
}

// By address. `unplaced` counts the bytes of those whose address is unknown.
export function blocksAt(blocks, placement, event) {
  const live = [];
  let unplaced = 0;
  for (let i = 0; i < blocks.born.length && blocks.born[i] <= event; ++i) {
    const [born, bytes, start] = [blocks.born[i], blocks.bytes[i], blocks[placement][i]];
    if (born + blocks.lasts[i] < event || bytes === 0) continue;
    if (start) live.push({ start, end: start + bytes, bytes, born, holder: blocks.holders[i] });
    else unplaced += bytes;
  }
  return { live: live.sort((a, b) => a.start - b.start), unplaced };
}

// What the recorded allocator held, or null if the file does not say.
export function segmentsAt(segments, event) {
  if (!segments || event < segments.knownFrom) return null;
  // Each range adds 1 to a depth at its start and takes 1 at its end. Undoing does the reverse.
  const edges = new Map();
  const add = (start, bytes, sign) => {
    edges.set(start, (edges.get(start) ?? 0) + sign);
    edges.set(start + bytes, (edges.get(start + bytes) ?? 0) - sign);
  };
  for (const [start, bytes] of segments.last) add(start, bytes, 1);
  for (const [when, start, bytes, isAdded] of segments.changes) {
    if (when > event) add(start, bytes, isAdded ? -1 : 1);
  }
  const ranges = [];
  let depth = 0;
  for (const [address, change] of [...edges].sort((a, b) => a[0] - b[0])) {
    if (depth <= 0 && depth + change > 0) ranges.push({ start: address, end: address });
    if (depth > 0) ranges.at(-1).end = address;
    depth += change;
  }
  return ranges;
}

// Gives each range an `offset` on a line without the gaps wider than `widestGap`.
export function squeeze(ranges, widestGap) {
  const cuts = [];
  let skipped = 0;
  let reach = 0;
  for (const range of [...ranges].sort((a, b) => a.start - b.start)) {
    if (reach === 0 || range.start - reach > widestGap) {
      if (reach !== 0) cuts.push(reach - skipped);
      skipped += range.start - reach;
    }
    range.offset = range.start - skipped;
    reach = Math.max(reach, range.end);
  }
  return { length: reach - skipped, cuts };
}
