// The budget: headroom, each term as a bar, and the history.
import { $, join, put, size, span, syncRows, template } from "./dom.js";

const TERMS = {
  gtt: "the RAM that the GPU may use",
  vram: "the GPU's own memory",
  host: "the machine's available RAM",
  cgroup: "the service's memory limit",
  limit: "the fixed limit",
  allocator: "a refused allocation",
};
const CHART = { width: 1000, height: 100, leastSteps: 12 };

function fillTerm(row, { name, term, binding }) {
  const total = term.total_bytes ?? term.limit_bytes;
  const headroom = term.headroom_bytes;
  row.classList.toggle("binding", binding);
  put($(".name", row), name);
  put($(".about", row), TERMS[name]);
  put($(".figure", row), `${size(headroom)} headroom of ${size(total)}`, headroom < 0 ? "bad" : "");

  const { model_bytes, lease_bytes, unowned_bytes = 0, reserve_bytes = 0 } = term;
  const figures = [model_bytes, lease_bytes, unowned_bytes, reserve_bytes, headroom];
  // Negative headroom has eaten into the reserve, so less of that is drawn.
  const widths = [...figures.slice(0, 3), reserve_bytes + Math.min(headroom, 0), headroom];
  const bar = $(".bar", row);
  const words = [...$(".legend", row).children].map((entry, index) => {
    put($("dd", entry), size(figures[index]));
    const segment = bar.children[index];
    segment.title = `${$("dt", entry).textContent}: ${size(figures[index])}`;
    segment.hidden = widths[index] <= 0;
    segment.style.flexGrow = Math.max(widths[index], 0) / 1024;
    return segment.title;
  });
  bar.setAttribute("aria-label", words.join(", "));
}

export function showMemory({ headroom_bytes, bound_by, terms }) {
  put($("#headroom"), size(headroom_bytes), headroom_bytes > 0 ? "" : "bad");
  put($("#bound"), bound_by ? `Bound by ${bound_by}, ${TERMS[bound_by]}` : "No counter can be read");

  const all = Object.entries(terms).map(([name, term]) => ({ name, term, binding: false }));
  const drawn = all.filter(({ term }) => "model_bytes" in term);
  // The allocator has no bar, so then the tightest pool gets the large one.
  drawn.sort((a, b) => a.term.headroom_bytes - b.term.headroom_bytes);
  const first = drawn.find(({ name }) => name === bound_by) ?? drawn[0];
  if (first) first.binding = true;
  const rows = [first, ...all.filter((each) => drawn.includes(each) && each !== first)].filter(Boolean);
  syncRows($("#terms"), rows, ({ name }) => name, template("#term-row"), fillTerm);

  const notes = all.map(({ name, term }) => {
    if (["unreadable", "late"].includes(term.state)) return `${name} is ${term.state}`;
    return "refused_bytes" in term && `the allocator refused a need of ${size(term.refused_bytes)}`;
  });
  put($("#term-notes"), join(...notes), "warn");
}

export function showHistory({ step_seconds, lowest_headroom_bytes: points }) {
  const known = points.filter((bytes) => bytes !== null);
  const top = Math.max(1, ...known);
  const bottom = Math.min(0, ...known);
  const steps = Math.max(points.length, CHART.leastSteps);
  const x = (index) => (CHART.width * (1 - (points.length - index) / steps)).toFixed(1);
  const y = (bytes) => ((CHART.height * (top - bytes)) / (top - bottom)).toFixed(1);
  let line = "";
  let area = "";
  points.forEach((bytes, index) => {
    if (bytes === null) return;
    const opens = (points[index - 1] ?? null) === null;
    const step = `V${y(bytes)}H${x(index + 1)}`;
    line += (opens ? `M${x(index)} ${y(bytes)}` : "") + step;
    area += `M${x(index)} ${y(0)}${step}V${y(0)}Z`;
  });
  $("#chart-line").setAttribute("d", line);
  $("#chart-area").setAttribute("d", area);
  $("#chart-zero").setAttribute("d", `M0 ${y(0)}H${CHART.width}`);
  put($("#chart-start"), `${span(steps * step_seconds)} ago`);
  put($("#chart-range"), known.length ? `${size(Math.min(...known))} to ${size(Math.max(...known))}` : "");
}
