// Text reaches the page only through `make` and textContent, so a name is never markup.

export function byId(id) {
  return document.getElementById(id);
}

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

export function swatch(name, shape = "") {
  const element = make("span", { className: `swatch ${shape}` });
  element.style.setProperty("--colour", `var(--${name})`);
  return element;
}

export const COLOURED_HOLDERS = 5;

// `place` counts the holders at the peak from 1.
export function holderColour(place) {
  return `holder-${place <= COLOURED_HOLDERS ? place : 0}`;
}

export function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}

// Clears a canvas, at the screen's resolution and with CSS pixels as units.
export function penFor(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return pen;
}

// `actions` maps key names to functions. Shortcuts of the browser are left alone.
export function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    const action = actions[event.key.length === 1 ? event.key.toLowerCase() : event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}
