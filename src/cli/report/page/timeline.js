// Bytes against events. It zooms, and it chooses the moment that the map shows.

import { byId, clamp, colour, make, onKeys, penFor, swatch } from "./dom.js";
import { commas, counted, duration, roundSize, size } from "./words.js";

const MARGIN = { left: 68, right: 12, top: 22, bottom: 24 };
const SERIES = [
  { key: "requested", label: "Requested", colour: "requested", shape: "" },
  { key: "reserved", label: "Reserved, as recorded", colour: "reserved", shape: "solid" },
  { key: "physical", label: "vramalloc, simulated", colour: "ink", shape: "dashed" },
];

function decimalStep(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= least);
}

export class Timeline {
  #canvas = byId("timeline");
  #onChoice;
  #trace;
  #line;
  #from = 0;
  #to = 1;
  #chosen = 0;
  #drag = null;

  constructor(onChoice) {
    this.#onChoice = onChoice;
    const toPeak = () => this.#choose(this.#trace.peak.event);
    const toFailure = () => this.#choose(this.#trace.out_of_memory?.event ?? this.#chosen);
    const showAll = () => this.#view(0, this.#trace.events);
    const move = (share) => () => {
      const events = Math.max(this.#line.stride, Math.round(Math.abs(share) * this.#span));
      this.#choose(this.#chosen + Math.sign(share) * events);
    };
    byId("to-peak").onclick = toPeak;
    byId("to-failure").onclick = toFailure;
    byId("zoom-in").onclick = () => this.#zoom(0.5);
    byId("zoom-out").onclick = () => this.#zoom(2);
    byId("zoom-all").onclick = showAll;
    onKeys(this.#canvas, {
      ArrowLeft: move(-0.01),
      ArrowRight: move(0.01),
      PageDown: move(-0.1),
      PageUp: move(0.1),
      Home: () => this.#choose(0),
      End: () => this.#choose(this.#trace.events),
      "+": () => this.#zoom(0.5),
      "=": () => this.#zoom(0.5),
      "-": () => this.#zoom(2),
      0: showAll,
      p: toPeak,
    });
    this.#followPointer();
  }

  show(trace, line) {
    this.#trace = trace;
    this.#line = line;
    byId("to-failure").hidden = !trace.out_of_memory;
    this.#canvas.ariaValueMax = trace.events;
    byId("thinned").textContent = line.stride === 1
      ? ""
      : `Each point spans ${
        counted(line.stride, "event")
      }, and its fainter band runs from the lowest value to the highest.`;
    [this.#from, this.#to] = [0, Math.max(trace.events, 1)];
    this.#choose(trace.peak.event);
  }

  #followPointer() {
    const canvas = this.#canvas;
    canvas.onpointerdown = ({ offsetX, pointerId }) => {
      this.#drag = [offsetX, offsetX];
      canvas.setPointerCapture(pointerId);
    };
    canvas.onpointermove = ({ offsetX }) => {
      this.#describe(this.#eventAt(offsetX));
      if (!this.#drag) return;
      this.#drag[1] = offsetX;
      this.draw();
    };
    canvas.onpointerup = ({ offsetX }) => {
      if (!this.#drag) return;
      const [left, right] = [this.#drag[0], offsetX].sort((a, b) => a - b);
      this.#drag = null;
      if (right - left < 5) this.#choose(this.#eventAt(offsetX));
      else this.#view(this.#eventAt(left), this.#eventAt(right));
    };
    canvas.onpointercancel = () => this.#drag = null;
    canvas.onpointerleave = () => this.#describe(this.#chosen);
    // A plain wheel scrolls the page. A touchpad's pinch arrives with ctrlKey.
    canvas.onwheel = (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      this.#zoom(event.deltaY < 0 ? 0.8 : 1.25, this.#eventAt(event.offsetX));
    };
  }

  get #span() {
    return this.#to - this.#from;
  }

  get #width() {
    return Math.max(1, this.#canvas.clientWidth - MARGIN.left - MARGIN.right);
  }

  get #series() {
    return SERIES.filter(({ key }) => this.#line[key].length > 0);
  }

  #xOf(event) {
    return MARGIN.left + (event - this.#from) / this.#span * this.#width;
  }

  #eventAt(x) {
    return Math.round(this.#from + clamp((x - MARGIN.left) / this.#width, 0, 1) * this.#span);
  }

  #pointOf(event) {
    return Math.min(Math.ceil(event / this.#line.stride), this.#line.requested.length - 1);
  }

  #view(from, to) {
    const all = Math.max(this.#trace.events, 1);
    const span = Math.min(Math.max(Math.round(to - from), 8 * this.#line.stride), all);
    this.#from = clamp(Math.round((from + to - span) / 2), 0, all - span);
    this.#to = this.#from + span;
    this.draw();
  }

  #zoom(factor, around = clamp(this.#chosen, this.#from, this.#to)) {
    this.#view(around - (around - this.#from) * factor, around + (this.#to - around) * factor);
  }

  #choose(event) {
    this.#chosen = clamp(event, 0, this.#trace.events);
    const isInView = this.#chosen >= this.#from && this.#chosen <= this.#to;
    const from = isInView ? this.#from : this.#chosen - this.#span / 2;
    this.#view(from, from + this.#span);
    this.#canvas.ariaValueNow = this.#chosen;
    this.#canvas.ariaValueText = this.#describe(this.#chosen);
    this.#onChoice(this.#chosen);
  }

  // The legend doubles as the readout.
  #describe(event) {
    const { steps, times, stride } = this.#line;
    const about = stride > 1 ? "near " : "";
    const point = this.#pointOf(event);
    const when = [`Event ${commas(event)}`];
    if (steps[point] > 0) when.push(`${about}step ${commas(steps[point])}`);
    if (times.length > 0) when.push(duration(times[point]));
    const items = this.#series.map(({ key, label, colour, shape }) =>
      make(
        "li",
        {},
        swatch(colour, shape),
        `${label} `,
        make("b", {}, size(this.#line[key][point])),
      )
    );
    items.push(make("li", { className: "quiet" }, when.join(", ")));
    byId("series").replaceChildren(...items);
    return items.map((item) => item.textContent).join("; ");
  }

  // One value for each column of pixels, picked from all the points under it so that no peak is lost.
  #columns(values, pick) {
    const perColumn = this.#span / this.#width;
    return Array.from({ length: this.#width }, (_, column) => {
      const start = this.#from + column * perColumn;
      const last = this.#pointOf(Math.round(start + perColumn));
      let point = this.#pointOf(Math.round(start));
      let value = values[point];
      while (point < last) value = pick(value, values[++point]);
      return value;
    });
  }

  draw() {
    const pen = penFor(this.#canvas);
    const floor = this.#canvas.clientHeight - MARGIN.bottom;
    const highs = this.#series.map(({ key }) => this.#columns(this.#line[key], Math.max));
    const top = Math.max(4, ...highs.map((values) => Math.max(...values))) * 1.04;
    const yOf = (bytes) => floor - bytes / top * (floor - MARGIN.top);
    this.#drawAxes(pen, top, yOf);

    const outline = (values) => {
      pen.beginPath();
      values.forEach((bytes, column) => {
        pen.lineTo(MARGIN.left + column, yOf(bytes));
        pen.lineTo(MARGIN.left + column + 1, yOf(bytes));
      });
    };
    const fill = (values, name) => {
      outline(values);
      pen.lineTo(MARGIN.left + this.#width, floor);
      pen.lineTo(MARGIN.left, floor);
      pen.fillStyle = colour(name);
      pen.fill();
    };
    fill(highs[0], "requested-range");
    fill(this.#columns(this.#line.least, Math.min), "requested");
    this.#series.forEach((series, index) => {
      outline(highs[index]);
      pen.strokeStyle = colour(series.colour);
      pen.lineWidth = { solid: 2.5, dashed: 1.5 }[series.shape] ?? 1;
      pen.setLineDash(series.shape === "dashed" ? [5, 4] : []);
      pen.stroke();
    });
    this.#drawMarks(pen, floor);
    this.#canvas.dataset.range = `${this.#from} ${this.#to}`;
    this.#canvas.dataset.highest = Math.max(...highs[0]);
  }

  #drawAxes(pen, top, yOf) {
    const byteStep = 2 ** Math.ceil(Math.log2(top / 6));
    pen.textAlign = "right";
    for (let bytes = 0; bytes <= top; bytes += byteStep) {
      pen.fillStyle = colour("rule");
      pen.fillRect(MARGIN.left, Math.round(yOf(bytes)), this.#width, 1);
      pen.fillStyle = colour("quiet");
      pen.fillText(bytes === 0 ? "0" : roundSize(bytes), MARGIN.left - 8, yOf(bytes));
    }
    pen.fillText("event", MARGIN.left - 30, yOf(0) + 15);
    pen.textAlign = "center";
    const step = decimalStep(this.#span * 100 / this.#width);
    for (let event = Math.ceil(this.#from / step) * step; event <= this.#to; event += step) {
      pen.fillRect(this.#xOf(event), yOf(0), 1, 4);
      this.#label(pen, commas(event), this.#xOf(event), yOf(0) + 15);
    }
  }

  #label(pen, text, x, y) {
    const half = pen.measureText(text).width / 2;
    pen.fillText(text, Math.min(x, this.#canvas.clientWidth - half), y);
  }

  #drawMarks(pen, floor) {
    const isInView = (event) => event >= this.#from && event <= this.#to;
    const peak = this.#trace.peak.event;
    const failure = this.#trace.out_of_memory?.event;
    const marks = [[peak, `peak ${size(this.#trace.peak_requested_bytes)}`]];
    if (failure !== undefined) {
      const crowds = isInView(peak) && Math.abs(this.#xOf(failure) - this.#xOf(peak)) < 110;
      marks.push([failure, crowds ? "" : "out of memory"]);
      if (crowds) marks[0][1] += ", ✕ out of memory";
    }
    pen.fillStyle = colour("ink");
    marks.forEach(([event, text], index) => {
      if (!isInView(event)) return;
      this.#label(pen, text, this.#xOf(event), 7);
      this.#label(pen, index === 0 ? "▾" : "✕", this.#xOf(event), 19);
    });
    if (isInView(this.#chosen)) {
      pen.fillRect(this.#xOf(this.#chosen) - 0.75, MARGIN.top, 1.5, floor - MARGIN.top);
    }
    if (!this.#drag) return;
    pen.globalAlpha = 0.2;
    pen.fillRect(this.#drag[0], MARGIN.top, this.#drag[1] - this.#drag[0], floor - MARGIN.top);
  }
}
