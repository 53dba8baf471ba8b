// The address space at the chosen moment, wrapped into rows like text.

import {
  byId,
  clamp,
  colour,
  COLOURED_HOLDERS,
  holderColour,
  make,
  onKeys,
  penFor,
  swatch,
} from "./dom.js";
import { blocksAt, nearestMoment, segmentsAt, squeeze } from "./layout.js";
import { commas, counted, size } from "./words.js";

const ROWS = 10;
const ROW_GAP = 3;

function sumOf(ranges) {
  return ranges.reduce((sum, { start, end }) => sum + (end - start), 0);
}

function hatching(pen) {
  const tile = make("canvas", { width: 6, height: 6 }).getContext("2d");
  tile.fillStyle = colour("quiet");
  tile.globalAlpha = 0.6;
  for (let i = 0; i < 6; ++i) tile.fillRect(i, 5 - i, 1, 1);
  return pen.createPattern(tile.canvas, "repeat");
}

export class AddressMap {
  #canvas = byId("map");
  #choices = [...byId("placement").elements];
  #trace;
  #drawing;
  #event = 0;
  #live = [];
  #segments = null;
  #cuts = [];
  #rowBytes = 1;
  #selected = -1;

  constructor() {
    byId("placement").onchange = () => this.moveTo(this.#event);
    this.#canvas.onpointermove = this.#canvas.onpointerdown = ({ offsetX, offsetY }) => {
      const row = Math.floor(offsetY / this.#canvas.clientHeight * ROWS);
      const offset = (row + offsetX / this.#canvas.clientWidth) * this.#rowBytes;
      const index = this.#lastFrom(offset);
      const block = this.#live[index];
      this.#select(block && offset < block.offset + block.bytes ? index : -1);
    };
    const to = (index) => this.#select(clamp(index, 0, this.#live.length - 1));
    const rowAway = (rows) =>
      this.#lastFrom((this.#live[this.#selected]?.offset ?? 0) + rows * this.#rowBytes);
    onKeys(this.#canvas, {
      ArrowLeft: () => to(this.#selected - 1),
      ArrowRight: () => to(this.#selected + 1),
      ArrowUp: () => to(rowAway(-1)),
      ArrowDown: () => to(Math.max(rowAway(1), this.#selected + 1)),
      Home: () => to(0),
      End: () => to(Infinity),
    });
  }

  // `moveTo` must follow.
  show(trace, drawing) {
    this.#trace = trace;
    this.#drawing = drawing;
    for (const choice of this.#choices) {
      const hasSegments = choice.value === "recorded" && drawing.segments?.last.length > 0;
      choice.disabled = drawing.blocks[choice.value].length === 0 && !hasSegments;
    }
    const usable = this.#choices.filter((choice) => !choice.disabled);
    byId("map-part").hidden = usable.length === 0;
    if (usable.length > 0 && !usable.some((choice) => choice.checked)) usable[0].checked = true;
  }

  moveTo(wanted) {
    const { blocks, segments } = this.#drawing;
    const placement = this.#choices.find((choice) => choice.checked)?.value ?? "recorded";
    const event = nearestMoment(this.#trace, blocks, wanted);
    const { live, unplaced } = blocksAt(blocks, placement, event);
    this.#event = wanted;
    this.#live = live;
    this.#segments = placement === "recorded" ? segmentsAt(segments, event) : null;
    const { length, cuts } = this.#segments
      ? squeeze([...this.#segments, ...live], 0)
      : squeeze(live, Math.max(sumOf(live) / ROWS, 4096));
    this.#cuts = cuts;
    this.#rowBytes = Math.max(length / ROWS, 1);
    this.#selected = -1;

    const names = {
      [this.#trace.peak.event]: ", the peak",
      [this.#trace.out_of_memory?.event]: ", when memory ran out",
    };
    byId("map-moment").textContent = this.#trace.events === 0
      ? ""
      : `at event ${commas(event)}${names[event] ?? ""}` +
        (event === wanted ? "" : " (the nearest moment that this page holds)");
    this.#writeCaption(unplaced);
    this.#writeLegend();
    this.#describeBlock();
    this.draw();
  }

  #lastFrom(offset) {
    return this.#live.findLastIndex((block) => block.offset <= offset);
  }

  #select(index) {
    if (index === this.#selected) return;
    this.#selected = index;
    this.#describeBlock();
    this.draw();
  }

  #describeBlock() {
    const block = this.#live[this.#selected];
    byId("block").textContent = block
      ? `${size(block.bytes)} at 0x${block.start.toString(16)}: ` +
        this.#drawing.blocks.names[block.holder] +
        (block.born === 0 ? "" : `, since event ${commas(block.born)}`)
      : "Point at a block, or use the arrow keys, to see whose it is.";
  }

  #writeCaption(unplaced) {
    const { leftOutUpTo } = this.#drawing.blocks;
    byId("map-caption").textContent = [
      `${counted(this.#live.length, "block")} of ${size(sumOf(this.#live))} in all.`,
      `Each row is ${size(Math.round(this.#rowBytes))}.`,
      this.#cuts.length > 0 && "A heavy line stands for unused addresses that are left out.",
      !this.#segments && "Blank space is addresses, which need not have memory behind them.",
      unplaced > 0 && `The file gives no address for another ${size(unplaced)}.`,
      leftOutUpTo > 0 && `Blocks of up to ${size(leftOutUpTo)} may be missing.`,
    ].filter(Boolean).join(" ");
  }

  #writeLegend() {
    const totals = new Map();
    for (const { holder, bytes } of this.#live) {
      const key = holder <= COLOURED_HOLDERS ? holder : 0;
      totals.set(key, (totals.get(key) ?? 0) + bytes);
    }
    const item = (mark, name, bytes) =>
      make("li", {}, mark, `${name}: `, make("b", {}, size(bytes)));
    const items = [...totals]
      .sort(([a], [b]) => (a || Infinity) - (b || Infinity))
      .map(([key, bytes]) =>
        item(swatch(holderColour(key)), this.#drawing.blocks.names[key], bytes)
      );
    const idle = this.#segments ? sumOf(this.#segments) - sumOf(this.#live) : 0;
    if (idle > 0) items.push(item(swatch("quiet", "hatched"), "reserved, not in use", idle));
    byId("map-legend").replaceChildren(...items);
  }

  // The rectangles of a range, one for each row that it touches.
  #boxes({ offset, start, end }) {
    const width = this.#canvas.clientWidth;
    const pitch = this.#canvas.clientHeight / ROWS;
    const [from, to] = [offset / this.#rowBytes, (offset + (end - start)) / this.#rowBytes];
    const boxes = [];
    for (let row = Math.floor(from); row < Math.min(to, ROWS); ++row) {
      const [left, right] = [Math.max(from - row, 0), Math.min(to - row, 1)];
      boxes.push([left * width, row * pitch + 1, (right - left) * width, pitch - ROW_GAP]);
    }
    return boxes;
  }

  draw() {
    const pen = penFor(this.#canvas);
    pen.fillStyle = colour("page");
    for (const box of this.#boxes({ offset: 0, start: 0, end: ROWS * this.#rowBytes })) {
      pen.fillRect(...box);
    }
    pen.fillStyle = hatching(pen);
    for (const segment of this.#segments ?? []) {
      for (const box of this.#boxes(segment)) pen.fillRect(...box);
    }
    this.#drawBlocks(pen);
    pen.fillStyle = pen.strokeStyle = colour("ink");
    for (const offset of this.#cuts) {
      for (const [x, y, , height] of this.#boxes({ offset, start: 0, end: 1 })) {
        pen.fillRect(x - 1.5, y, 2, height);
      }
    }
    if (this.#selected < 0 || this.#live.length === 0) return;
    pen.lineWidth = 2;
    for (const box of this.#boxes(this.#live[this.#selected])) pen.strokeRect(...box);
  }

  #drawBlocks(pen) {
    const fills = Array.from({ length: COLOURED_HOLDERS + 1 }, (_, i) => colour(holderColour(i)));
    const [edge, ink] = [colour("card"), colour("on-holder")];
    for (const block of this.#live) {
      let isLabelled = false;
      for (const [x, y, width, height] of this.#boxes(block)) {
        pen.fillStyle = fills[block.holder] ?? fills[0];
        // Thin blocks are widened to whole pixels, or a run of them would look washed out.
        pen.fillRect(Math.floor(x), y, Math.ceil(x + width) - Math.floor(x), height);
        pen.fillStyle = edge;
        if (width > 4) pen.fillRect(Math.floor(x), y, 1, height);
        if (width < 60 || isLabelled) continue;
        const name = this.#drawing.blocks.names[block.holder];
        const saysMore = block.holder !== 0 && !name.endsWith(size(block.bytes));
        const full = saysMore ? `${size(block.bytes)}  ${name}` : size(block.bytes);
        const label = [full, size(block.bytes)].find((text) =>
          pen.measureText(text).width + 10 < width
        );
        pen.fillStyle = ink;
        pen.fillText(label ?? "", x + 6, y + height / 2 + 1);
        isLabelled = label !== undefined;
      }
    }
  }
}
