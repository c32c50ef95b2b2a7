"use strict";
// The page computes no result: it draws, hides and sorts what is already in it.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const on = (selector, event, action) => all(selector).forEach((each) => each.addEventListener(event, () => action(each)));
const hiddenModels = new Set();
const INK = getComputedStyle(document.body).color;

function showView() {
  const [views, name] = [all("main"), location.hash.slice(1)];
  // "#heat" leads to the first experiment on heat.
  const shown = views.find((each) => each.dataset.view === name) ?? views.find((each) => each.dataset.problem === name) ?? views[0];
  for (const view of views) view.hidden = view !== shown;
  for (const link of all("nav a")) link.ariaCurrent = link.dataset.problem === shown.dataset.problem ? "page" : null;
  scrollTo(0, 0);
}

function showModels(boxes, isShown) {
  boxes.forEach((box, place) => hiddenModels[isShown(place) ? "delete" : "add"](box.value));
  for (const box of all(".switches input")) box.checked = !hiddenModels.has(box.value);
  for (const part of all("[data-line]")) part.hidden = hiddenModels.has(part.dataset.line);
  all(".chart").forEach(draw);
}

// Plotly reads tags in any text.
const plain = (text) => text.replace(/[&<>]/g, (char) => `&#${char.charCodeAt(0)};`);

// The curve that is pointed at is in bold. The others at the same x are listed too, as curves may lie on one another.
function reading(pointed, x, shown, scale) {
  const points = shown.map((series) => [series, series.x.indexOf(x)]).filter(([series, at]) => series.readings[at]);
  points.sort(([a, i], [b, j]) => b.y[j] - a.y[i]);
  const lines = points.map(([series, at]) => {
    const line = plain(`${series.label.replace(/^(.{20}).{2,}(.{15})$/u, "$1…$2")}: ${series.readings[at]}`);
    return `<span style="color:${series.look.colour}">●</span> ${series === pointed ? `<b>${line}</b>` : line}`;
  });
  return [`${scale.label}: ${Number.isInteger(x) ? x : +x.toPrecision(3)}${scale.unit}`, ...lines].join("<br>");
}

const stroke = (look) => ({ color: look.colour, dash: look.dash, width: 1.4 * look.width });

function trace(series, shown, scale) {
  const { look, x, y, intervals, readings } = series;
  const reach = (end) => intervals.map((ends, at) => (ends[end] === null ? 0 : Math.abs(ends[end] - y[at])));
  return {
    x, y, mode: [look.width && "lines", look.marker && "markers"].filter(Boolean).join("+"), line: stroke(look),
    marker: { symbol: look.marker, size: 1.5 * look.size, color: look.is_open ? "white" : look.colour, line: { color: look.colour, width: 1.3 } },
    error_y: { array: reach(1), arrayminus: reach(0), visible: intervals.length > 0, color: `${look.colour}99`, thickness: 1, width: 0 },
    hovertext: x.map((each) => reading(series, each, shown, scale)), hoverinfo: readings.length ? "text" : "skip",
    hoverlabel: { bgcolor: "white", bordercolor: look.colour, align: "left", font: { color: INK, size: 12 } },
  };
}

function axis({ label, is_log, unit, ticks }, decades = 0) {
  const layout = { title: { text: plain(label), standoff: 8 }, type: is_log ? "log" : "linear", ticksuffix: unit, exponentformat: "e", automargin: true, zeroline: false };
  if (ticks.length) return { ...layout, tickvals: ticks };
  if (!is_log || decades < 0.9) return { ...layout, minorloglabels: "complete" };
  // Plotly would crowd in a tick for every digit.
  const rounds = Array.from({ length: 90 }, (_, at) => +`${[1, 2, 5][at % 3]}e${Math.floor(at / 3) - 20}`);
  return decades < 3.4 ? { ...layout, tickvals: rounds } : { ...layout, dtick: Math.ceil(decades / 9) };
}

function draw(element) {
  if (!element.clientWidth) return;
  const chart = JSON.parse(element.dataset.chart);
  const shown = chart.series.filter((each) => !(each.is_model && hiddenModels.has(each.label)));
  // A reader who hides some models wants the others to fill the plot, so the guides then take no room.
  const ends = shown.filter((each) => each.is_model || shown.length === chart.series.length).flatMap((each) => each.span ?? []);
  const [low, high] = [Math.min(...ends), Math.max(...ends)].map(chart.y.is_log ? Math.log10 : Number);
  const margin = 0.06 * (high - low) || 0.1;
  const levels = shown.filter((each) => !each.x.length).map((each) => (
    { type: "line", layer: "below", opacity: 1, xref: "paper", x0: 0, x1: 1, y0: each.y[0], y1: each.y[0], line: stroke(each.look) }));
  const layout = {
    width: element.clientWidth, height: element.clientHeight, margin: { l: 10, r: 10, t: 10, b: 10 }, showlegend: false, shapes: levels,
    font: { family: getComputedStyle(element).fontFamily, color: INK },
    xaxis: axis(chart.x), yaxis: { ...axis(chart.y, high - low + 2 * margin), range: ends.length ? [low - margin, high + margin] : undefined },
    hovermode: "closest", hoverdistance: -1,
    dragmode: matchMedia("(pointer: fine)").matches && "zoom", // a finger must still scroll the page
  };
  Plotly.react(element, shown.filter((each) => each.x.length).reverse().map((each) => trace(each, shown, chart.x)), layout, { displayModeBar: false, doubleClick: "reset" });
}

function sortRows(table) {
  const heading = table.querySelector("th[aria-sort]");
  if (!heading) return;
  const direction = heading.ariaSort === "ascending" ? 1 : -1;
  const byText = (a, b) => direction * a.textContent.trim().localeCompare(b.textContent.trim(), "en", { numeric: true });
  const byValue = (a, b) => {
    const [x, y] = [a, b].map((cell) => Number(cell.dataset.value));
    return isNaN(x) || isNaN(y) ? isNaN(x) - isNaN(y) : direction * (x - y); // blanks and failures come last
  };
  const compare = heading.classList.contains("text") ? byText : byValue;
  const body = table.tBodies[0];
  body.append(...[...body.rows].sort((a, b) => compare(a.cells[heading.cellIndex], b.cells[heading.cellIndex])));
}

// A table that is too wide for its place gets a block for each row, so that nothing lies out of sight.
function fit(sheet) {
  sheet.classList.remove("stacked");
  sheet.classList.toggle("stacked", sheet.querySelector("table").offsetWidth > sheet.clientWidth + 1);
}

function latexOf(sheet) {
  const [opening, closing] = JSON.parse(sheet.dataset.frame);
  const cells = all("tr:not([hidden])", sheet).map((row) => all(":scope > :not([hidden])", row));
  const types = cells[0].map((cell) => (cell.classList.contains("text") ? "l" : "r")).join("");
  const [header, ...rows] = cells.map((row) => `${row.map((cell) => cell.dataset.tex).join(" & ")} \\\\\n`);
  return `${opening}{${types}}\\toprule\n${header}\\midrule\n${rows.join("")}${closing}`;
}

function showTarget(slider) {
  const table = slider.closest(".needed").querySelector("table");
  for (const cell of all("th, td", table)) cell.hidden = cell.cellIndex > 0 && cell.cellIndex !== slider.valueAsNumber;
  const sorted = table.querySelector("th[aria-sort][hidden]");
  if (sorted) [table.rows[0].cells[slider.value].ariaSort, sorted.ariaSort] = [sorted.ariaSort, null];
  sortRows(table);
}

function showSample(radio) {
  all(".gallery", radio.closest(".samples")).forEach((gallery, at) => (gallery.hidden = at !== Number(radio.value)));
}

on(".switches input", "change", (box) => showModels([box], () => box.checked));
on(".switches button", "click", (button) => showModels(all("input", button.parentElement), (place) => place < Number(button.value)));
on(".samples input", "change", showSample);
on(".needed input", "input", showTarget);
on("a[download$='.tex']", "click", (link) => (link.href = `data:application/x-tex,${encodeURIComponent(latexOf(link.closest(".sheet")))}`));
on("th", "click", (heading) => {
  const order = heading.ariaSort === "ascending" ? "descending" : "ascending";
  for (const each of heading.parentElement.cells) each.ariaSort = each === heading ? order : null;
  sortRows(heading.closest("table"));
});
addEventListener("hashchange", showView);

all(".samples :checked").forEach(showSample);
all(".needed input").forEach(showTarget);
showView();
// A part gets its width when it comes into view, so only then is it drawn.
const observer = new ResizeObserver((changes) => requestAnimationFrame(() => {
  for (const { target } of changes) (target.matches(".chart") ? draw : fit)(target);
}));
all(".chart, .sheet").forEach((each) => observer.observe(each));
