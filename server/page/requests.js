// The running and the latest requests.
import { $, count, join, put, syncRows, template } from "./dom.js";

export const RECENT_SHOWN = 10;

const TONES = { done: "good", failed: "bad", cancelled: "" };
const TIMES = [
  ["queue_ms", "queued"],
  ["load_ms", "loading"],
  ["prompt_ms", "prompt"],
  ["predicted_ms", "generating"],
  ["external_ms", "external"],
  ["send_ms", "sending"],
];

const duration = (ms) => (ms < 1000 ? `${Math.round(ms)}\u00a0ms` : `${(ms / 1000).toFixed(1)}\u00a0s`);
const rate = (perSecond) => (perSecond ? ` at ${perSecond.toFixed(1)}/s` : "");

function tokensOf({ prompt_tokens, cached_tokens, prefilled_tokens, generated_tokens, timings }) {
  if (!prompt_tokens) return "";
  return join(
    `${count(prompt_tokens)} prompt tokens`,
    `${count(cached_tokens)} cached`,
    `${count(prefilled_tokens)} read${rate(timings.prompt_per_second)}`,
    generated_tokens && `${count(generated_tokens)} generated${rate(timings.predicted_per_second)}`,
  );
}

function originOf({ own, time, id, method, path, client }) {
  const when = new Date(time * 1000).toLocaleTimeString();
  return own ? join(when, `${method} ${path}`, client.address, client.agent, id) : join(when, "another key");
}

function fill(row, request) {
  const { model, path, route, state, status, cause, detail, timings, cache_miss } = request;
  put($(".name", row), model ?? path ?? route ?? "");
  put($(".state", row), state.replaceAll("_", " "), TONES[state] ?? "warn");
  put($(".figure", row), duration(timings.total_ms));
  const spent = TIMES.filter(([name]) => timings[name] >= 1);
  put($(".times", row), join(...spent.map(([name, label]) => `${label}\u00a0${duration(timings[name])}`)));
  put($(".tokens", row), tokensOf(request));
  put($(".miss", row), cache_miss ? `Cache miss: ${cache_miss.explanation}` : "", "warn");
  put($(".error", row), cause ? join(`${status} ${cause}`, detail) : "");
  put($(".origin", row), originOf(request));
}

export function showRequests({ running, recent }) {
  const all = [...running.reverse(), ...recent];
  syncRows($("#requests"), all, ({ id }, index) => id ?? index, template("#request-row"), fill);
}
