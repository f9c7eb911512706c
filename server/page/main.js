// Polls the daemon while the page is visible, and shows what it says.
import { ApiError, key, read, readHealth, setKey } from "./api.js";
import { $, join, put, size, span, syncRows, template } from "./dom.js";
import { showHistory, showMemory } from "./memory.js";
import { noteKinds, showModels } from "./models.js";
import { offerModels } from "./prompt.js";
import { RECENT_SHOWN, showRequests } from "./requests.js";

const POLL_MS = 1000;
const SLOW_POLL_MS = 5000;
const REFUSALS_SHOWN = 5;
const WAITS = { load: "Waiting for its engine", slot: "Waiting for a slot of its model" };

let refusals = [];
let lastSequence = 0;
let slowPollAt = -Infinity;
let answeredAt = null;

// `describe` gives a row's name, figure and second line.
function showEntries(selector, items, describe) {
  syncRows($(selector), items, (_, index) => index, template("#entry-row"), (row, item) => {
    const [name, figure, about] = describe(item);
    put($(".name", row), name);
    put($(".figure", row), figure);
    put($(".about", row), about);
  });
}

function showBudget(budget) {
  const { device, waiting, leases } = budget;
  put($("#device"), join(device.name, device.architecture, device.backend));
  showMemory(budget);
  offerModels(showModels(budget));
  showEntries("#queue", waiting, (entry) => [
    entry.name,
    span(entry.waited_seconds),
    WAITS[entry.for] ?? `A ${entry.kind} waiting for room`,
  ]);
  showEntries("#leases", leases, (lease) => [
    lease.name,
    size(lease.device_bytes + lease.host_bytes),
    join(
      `Holds ${size(lease.held_device_bytes + lease.held_host_bytes)}`,
      `expires in ${span(lease.expires_in_seconds)}`,
    ),
  ]);
}

function showRefusals({ events, last_sequence }) {
  const restarted = last_sequence < lastSequence;
  const fresh = events.filter(({ kind }) => kind === "refused").reverse();
  refusals = [...fresh, ...(lastSequence && !restarted ? refusals : [])].slice(0, REFUSALS_SHOWN);
  lastSequence = restarted ? 0 : last_sequence;
  showEntries("#refusals", refusals, ({ name, time, message }) => {
    const when = new Date(time * 1000);
    const today = when.toDateString() === new Date().toDateString();
    return [name, today ? when.toLocaleTimeString() : when.toLocaleString(), message];
  });
}

function showStatus(status, tone, notice, stale) {
  put($("#health"), status, tone);
  put($("#notice"), notice);
  $("#notice").hidden = !notice;
  $("main").classList.toggle("stale", stale);
  document.title = status === "ok" ? "roomd" : `roomd (${status})`;
}

async function poll() {
  const budget = await read("budget");
  if (performance.now() - slowPollAt >= SLOW_POLL_MS) {
    slowPollAt = performance.now();
    showHistory(await read("budget/history"));
    // Listing makes the daemon notice new files. A slow disk must not hold up the rest.
    read("v1/models").then((list) => offerModels(noteKinds(list))).catch(() => {});
  }
  const [events, requests, health] = await Promise.all([
    read(`events?after=${lastSequence}`),
    read(`requests?recent=${RECENT_SHOWN}`),
    readHealth(),
  ]);
  showBudget(budget);
  showRefusals(events);
  showRequests(requests);
  showStatus(health.status, health.status === "ok" ? "good" : "warn", health.reasons.join("\n"), false);
  answeredAt = new Date();
  $("main").hidden = false;
  $("#forget").hidden = !key;
}

// Resolves once a key has been entered.
function askForKey() {
  showStatus("locked", "", "", false);
  if (key) put($("#key-hint"), "That key is not valid.", "bad");
  else put($("#key-hint"), "Enter a key from api_key_file. Only this tab keeps it.", "");
  $("main").hidden = $("#forget").hidden = true;
  $("#unlock").hidden = false;
  $("#key").focus();
  return new Promise((resolve) => {
    $("#unlock").onsubmit = (event) => {
      event.preventDefault();
      setKey($("#key").value.trim());
      $("#key").value = "";
      $("#unlock").hidden = true;
      resolve();
    };
  });
}

function showFailure(error) {
  lastSequence = 0; // it may come back as a new process
  const age = answeredAt ? ` The figures below are from ${answeredAt.toLocaleTimeString()}.` : "";
  if (error instanceof ApiError) showStatus("error", "bad", `${error.message}.${age}`, true);
  else showStatus("unreachable", "bad", `roomd is not answering. Trying again.${age}`, true);
}

$("#forget").onclick = () => {
  setKey("");
  location.reload();
};

for (;;) {
  try {
    if (!document.hidden) await poll();
  } catch (error) {
    if (error.detail?.code === "invalid_api_key") {
      await askForKey();
      continue;
    }
    showFailure(error);
  }
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
