// The box to try a prompt: one message, streamed.
import { ApiError, explain, request } from "./api.js";
import { $, count, join, put, syncRows } from "./dom.js";

const MAX_TOKENS = 2048;

let chosen = false;
let running = null;

// An external engine's kind is unknown, and most of them chat.
export function offerModels(all) {
  const models = ["generate", "external"].flatMap((wanted) => all.filter(({ kind }) => kind === wanted));
  const select = $("#prompt-model");
  syncRows(select, models, ({ id }) => id, () => new Option(), (option, { id }) => {
    option.value = id;
    put(option, id);
  });
  // Until the user chooses, prefer the largest that needs no load.
  const [ready] = models
    .filter(({ state }) => state === "ready")
    .sort((a, b) => b.required_bytes - a.required_bytes);
  if (ready && !chosen && document.activeElement !== select) select.value = ready.id;
}

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (line.startsWith("data: ")) yield JSON.parse(line.slice("data: ".length));
    }
  }
  throw new Error("the stream ended early");
}

// Follows the text unless the reader has scrolled up.
function extend(node, text) {
  const atEnd = node.scrollHeight - node.scrollTop - node.clientHeight < 24;
  if (text) node.append(text);
  if (atEnd) node.scrollTop = node.scrollHeight;
}

function picturePart(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ type: "image_url", image_url: { url: reader.result } });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

function setPictures(files) {
  if (files) $("#pictures").files = files;
  else $("#pictures").value = "";
  $("#clear-pictures").hidden = !files?.length;
}

function takePictures(event) {
  const { files } = event.clipboardData ?? event.dataTransfer;
  if (!files.length) return;
  event.preventDefault();
  setPictures(files);
}

// Returns the closing status line.
async function converse(signal) {
  const pictures = await Promise.all([...$("#pictures").files].map(picturePart));
  const content = [...pictures, { type: "text", text: $("#prompt").value }];
  const body = JSON.stringify({
    model: $("#prompt-model").value,
    messages: [{ role: "user", content }],
    max_tokens: MAX_TOKENS,
    stream: true,
  });
  const response = await request("v1/chat/completions", { method: "POST", body, signal });
  put($("#reply-status"), "Answering…");
  let summary = "";
  for await (const { error, choices, timings } of chunksOf(response)) {
    if (error) throw new ApiError(error);
    extend($("#reasoning"), choices[0]?.delta.reasoning_content);
    extend($("#reply"), choices[0]?.delta.content);
    if (!timings) continue;
    summary = join(
      `${count(timings.predicted_n)} tokens`,
      `${timings.predicted_per_second.toFixed(1)} tokens/s`,
      choices[0]?.finish_reason === "length" && "cut at the length limit",
    );
  }
  return summary;
}

function setRunning(controller) {
  running = controller;
  $("#send").hidden = Boolean(running);
  $("#stop").hidden = !running;
}

$("#try").onsubmit = async (event) => {
  event.preventDefault();
  if (running) return;
  chosen = true;
  setRunning(new AbortController());
  put($("#reasoning"), "");
  put($("#reply"), "");
  put($("#reply-status"), "Waiting for the model…", "");
  try {
    put($("#reply-status"), await converse(running.signal));
  } catch (error) {
    if (running.signal.aborted) put($("#reply-status"), "Stopped.");
    else put($("#reply-status"), explain(error), "bad");
  }
  setRunning(null);
};
$("#pictures").onchange = () => setPictures($("#pictures").files);
$("#clear-pictures").onclick = () => setPictures(null);
$("#prompt").onpaste = $("#prompt").ondrop = takePictures;
$("#stop").onclick = () => running?.abort();
$("#prompt-model").onchange = () => (chosen = true);
$("#prompt").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("#try").requestSubmit();
};
