"use strict";
// The page computes nothing: it hides, sorts, and chooses among figures that are already in it.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const switches = all("#switches input");

function showChosenModels() {
  const off = new Set(switches.filter((box) => !box.checked).map((box) => box.value));
  for (const part of all("[data-line]")) part.classList.toggle("off", off.has(part.dataset.line));
  // A winner is only dimmed, or a tie would look like a clear win.
  for (const part of all("[data-dim]")) part.classList.toggle("dim", off.has(part.dataset.dim));
}

// NaN for a blank or a failure. "> 360" sorts after every count that was reached.
function numberIn(text) {
  const [, sign, digits, unit] = /^([≤>]?) ?(-?\d[\d,.]*(?:e[-+]?\d+)?)( ms)?/.exec(text) ?? [];
  const shift = { ">": 1e12, "≤": -0.5 }[sign] ?? 0;
  return Number(digits?.replaceAll(",", "")) * (unit ? 1e-3 : 1) + shift;
}

function sortRows(table) {
  const heading = table.querySelector("th[aria-sort]");
  if (!heading) return;
  const direction = heading.getAttribute("aria-sort") === "ascending" ? 1 : -1;
  const textOf = (row) => row.cells[heading.cellIndex].firstChild?.textContent ?? "";
  const byText = (a, b) => direction * a.localeCompare(b, "en", { numeric: true });
  const byNumber = (a, b) => {
    const [x, y] = [a, b].map(numberIn);
    return isNaN(x) || isNaN(y) ? isNaN(x) - isNaN(y) : direction * (x - y);
  };
  const compare = heading.classList.contains("text") ? byText : byNumber;
  const body = table.tBodies[0];
  body.append(...[...body.rows].sort((a, b) => compare(textOf(a), textOf(b))));
}

for (const box of switches) box.addEventListener("change", showChosenModels);
window.addEventListener("pageshow", showChosenModels); // a browser restores the boxes on reload

for (const button of all("#switches button")) {
  button.addEventListener("click", () => {
    for (const box of switches) box.checked = button.value === "all";
    showChosenModels();
  });
}

for (const heading of all("th")) {
  heading.addEventListener("click", () => {
    const order = heading.getAttribute("aria-sort") === "ascending" ? "descending" : "ascending";
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", order);
    sortRows(heading.closest("table"));
  });
}

for (const block of all(".needed")) {
  const slider = block.querySelector("input");
  slider.addEventListener("input", () => {
    for (const part of all("[data-steps]", block)) part.textContent = JSON.parse(part.dataset.steps)[slider.value];
    sortRows(block.querySelector("table"));
  });
}
