// Calls to the server. Addresses are relative, so a proxy can serve the page under a prefix.

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

// The token is kept in localStorage, which belongs to one port. A cookie would be sent to every
// port of the host, and so to any other user who runs a server there.
const TOKEN_ITEM = `cbir-token ${location.pathname}`;
let token = "";
let pictureKey = "";
try {
  token = localStorage.getItem(TOKEN_ITEM) ?? "";
} catch {} // the browser blocks storage, so the token lasts until the page is left

export function useToken(given) {
  token = given;
  try {
    localStorage.setItem(TOKEN_ITEM, given);
  } catch {}
}

export async function call(name, parameters = {}, options = {}) {
  const headers = token ? { Authorization: `Bearer ${encodeURI(token)}` } : {};
  let response;
  try {
    const url = `api/${name}?${new URLSearchParams(parameters)}`;
    response = await fetch(url, { ...options, headers });
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new ApiError("The server does not answer. Is `cbir serve` still running?");
  }
  const type = response.headers.get("Content-Type");
  if (response.ok && type?.startsWith("text/csv")) return response.blob();
  const isJson = type === "application/json";
  if (!isJson) throw new ApiError(`Unexpected answer (HTTP ${response.status}).`, response.status);
  const answer = await response.json();
  if (!response.ok) throw new ApiError(answer.error, response.status);
  pictureKey = answer.picture_key ?? pictureKey;
  return answer;
}

/** For a copy, a stored thumbnail must not hide that its file has gone or changed. */
export const pictureUrl = (image, size) =>
  `api/images/${image.id}/${size}?key=${pictureKey}${"keep" in image ? "&check=true" : ""}`;
