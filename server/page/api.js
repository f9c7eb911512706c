// Requests to the daemon. Paths are relative, so the page also works under a proxy's prefix.

const KEY_NAME = "roomd-key";
const READ_TIMEOUT_MS = 10000;

// The tab keeps the key across reloads, where the browser allows storage at all.
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

export let key = withStorage((storage) => storage.getItem(KEY_NAME)) ?? "";

export function setKey(text) {
  key = text;
  withStorage((storage) => storage.setItem(KEY_NAME, text));
}

// An error that roomd itself sent. Any other means that it could not be reached.
export class ApiError extends Error {
  constructor(detail) {
    super(detail.message);
    this.detail = detail;
  }
}

export async function request(path, options = {}) {
  const headers = key ? { "x-api-key": key } : {};
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw body?.error?.code ? new ApiError(body.error) : new Error(`HTTP ${response.status}`);
}

export async function read(path, timeoutMs = READ_TIMEOUT_MS) {
  return (await request(path, { signal: AbortSignal.timeout(timeoutMs) })).json();
}

// Its 503 has the same body as its 200.
export async function readHealth() {
  return (await fetch("health", { signal: AbortSignal.timeout(READ_TIMEOUT_MS) })).json();
}

export const explain = (error) =>
  error instanceof ApiError ? error.message : "The connection to roomd was lost.";
