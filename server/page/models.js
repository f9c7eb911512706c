// The models: their state, whether each would fit, and the buttons.
import { ApiError, explain, read, request } from "./api.js";
import { $, count, join, put, size, span, syncRows, template } from "./dom.js";

// A model's first plan starts an engine for a dry run. The page asks for this many by itself; the
// rest get a button. Later plans come from the daemon's cache.
const FIRST_PLANS_MAX = 32;
const PLAN_LIFE_MS = 5000;
const PLAN_TIMEOUT_MS = 300000;
const TONES = { ready: "good", loading: "warn", draining: "warn", unloading: "warn", failed: "bad" };
const PURPOSES = { embed: "Embeds", rerank: "Reranks" };

const notes = new Map(); // by id: what the page has learned about a model, or is doing to it
let kinds = new Map(); // by id, of the models in the list
let known = [];
let models = []; // those that are shown
let firstPlans = 0;
let planning = false;
let queueIsEmpty = true;

const path = (id, action) => `models/${encodeURIComponent(id)}/${action}`;
const hasEngine = (model) => model.state !== "unloaded" && model.state !== "failed";

function noteOf(id) {
  if (!notes.has(id)) notes.set(id, {});
  return notes.get(id);
}

function describeFit({ plan, planError }) {
  if (planError) return [planError.message, "bad"];
  if (!plan) return ["", ""];
  if (plan.fits) {
    const victims = plan.would_evict.map(({ name }) => name).join(", ");
    return victims ? [`Fits by evicting ${victims}`, "warn"] : ["Fits now", "good"];
  }
  if (!plan.bound_by) return ["No counter covers it", "bad"];
  // A plan evicts nothing for its dry run, but a load would, so this is not a verdict.
  if (plan.retryable) return [`No room to plan it now; it needs at least ${size(plan.required_bytes)}`, "warn"];
  const about = plan.over_budget_is_estimate ? "About " : "";
  const over = `${about}${size(plan.over_budget_bytes)} over, bound by ${plan.bound_by}`;
  if (plan.may_split) return [join(over, "a load tries its peers"), "warn"];
  return [join(over, plan.fits_with_context && `fits at context ${count(plan.fits_with_context)}`), "bad"];
}

function describeFacts(model) {
  const guest = model.charged_to !== undefined && model.charged_to !== model.id;
  const need = guest
    ? `Shares the engine of ${model.charged_to}`
    : model.required_bytes !== null && `Needs ${size(model.required_bytes)}`;
  if (!hasEngine(model)) return join(need, model.pinned && "pinned");
  if (model.context === null) return "Working out what it needs";
  if (model.state === "loading") return join(need, `${Math.floor(model.progress * 100)}% loaded`);
  return join(
    need,
    !guest && `peak ${size(model.peak_bytes)}`,
    model.context !== undefined && `context ${count(model.context)}`,
    model.requests ? `answering ${model.requests}` : `idle ${span(model.idle_seconds)}`,
    model.pinned && "pinned",
  );
}

function fillRow(row, model) {
  const note = noteOf(model.id);
  const running = hasEngine(model);
  const facts = join(PURPOSES[model.kind], describeFacts(model));
  const [fit, tone] = running || model.error ? ["", ""] : describeFit(note);
  const state = running && model.context === null ? "planning" : model.state;
  put($(".name", row), model.id);
  put($(".state", row), state, TONES[state] ?? "");
  put($(".facts", row), facts && fit ? `${facts} ·` : facts);
  put($(".fit", row), fit, tone);
  put($(".error", row), note.error ?? model.error ?? "");
  $("progress", row).hidden = state !== "loading";
  $("progress", row).value = model.progress ?? 0;

  const check = $(".check", row);
  check.hidden = model.state !== "unloaded" || Boolean(note.acting || note.asked) || isDue(model);
  check.onclick = () => fetchPlan(model.id);

  const toggle = $(".toggle", row);
  const action = running ? "unload" : "load";
  put(toggle, running ? "Unload" : "Load");
  toggle.title = running && model.shared_with ? `Also unloads ${model.shared_with.join(", ")}` : "";
  toggle.setAttribute("aria-label", `${toggle.textContent} ${model.id}`);
  toggle.disabled = Boolean(note.acting) || (running && !["ready", "draining"].includes(state));
  toggle.onclick = () => act(model.id, action);
}

function draw() {
  syncRows($("#models"), models, ({ id }) => id, template("#model-row"), fillRow);
}

async function act(id, action) {
  const note = Object.assign(noteOf(id), { acting: true, error: null });
  draw();
  try {
    await request(path(id, action), { method: "POST" });
  } catch (error) {
    note.error = explain(error);
  }
  note.acting = false;
  draw();
}

async function fetchPlan(id) {
  const note = Object.assign(noteOf(id), { asked: true, checking: true });
  let plan = null;
  let planError = null;
  try {
    plan = await read(path(id, "plan"), PLAN_TIMEOUT_MS);
  } catch (error) {
    if (error instanceof ApiError && error.detail.code === "no_room") plan = error.detail;
    else if (error instanceof ApiError) planError = error;
  }
  Object.assign(note, { plan, planError, checking: false, plannedAt: performance.now() });
  draw();
}

function isDue(model) {
  const note = noteOf(model.id);
  if (model.state !== "unloaded" || note.acting || note.checking) return false;
  if (model.required_bytes === null && !queueIsEmpty) return false; // real work comes first
  if (!note.asked) return model.required_bytes !== null || firstPlans < FIRST_PLANS_MAX;
  // An engine that failed shows in the state. Any other answer costs none to get again.
  return performance.now() - note.plannedAt > PLAN_LIFE_MS;
}

// One at a time.
async function refreshPlans() {
  if (planning) return;
  planning = true;
  for (const model of known.filter(isDue)) {
    if (!isDue(model)) continue;
    firstPlans += model.required_bytes === null && !noteOf(model.id).asked;
    await fetchPlan(model.id);
  }
  planning = false;
}

// Takes /v1/models, and returns what showModels does.
export function noteKinds(list) {
  kinds = new Map(list.data.map(({ id, kind }) => [id, kind]));
  for (const model of known) model.kind = kinds.get(model.id);
  draw();
  return models;
}

// Returns the models that it shows. Those in the list have their `kind`.
export function showModels(budget) {
  const byId = new Map();
  // While a file changes, the budget lists two versions. The newer is later.
  for (const model of budget.models) {
    if (hasEngine(model) || !byId.has(model.id)) byId.set(model.id, { ...model, kind: kinds.get(model.id) });
    if (model.state === "loading") noteOf(model.id).error = null;
  }
  // The daemon remembers a model whose file is gone.
  const gone = (model) => !hasEngine(model) && noteOf(model.id).planError?.detail.code === "model_not_found";
  known = [...byId.values()].sort((a, b) => a.id.localeCompare(b.id, "en", { numeric: true }));
  models = known.filter((model) => !gone(model));
  queueIsEmpty = budget.waiting.every(({ name }) => notes.get(name)?.checking);
  draw();
  refreshPlans();
  return models;
}
