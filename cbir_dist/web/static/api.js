// Calls to the server. Addresses are relative, so a proxy can serve the page under a prefix.

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export async function call(name, parameters = {}, options = {}) {
  let response;
  try {
    response = await fetch(`api/${name}?${new URLSearchParams(parameters)}`, options);
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new ApiError("The server does not answer. Is `cbir serve` still running?");
  }
  const isJson = response.headers.get("Content-Type") === "application/json";
  if (!isJson) throw new ApiError(`Unexpected answer (HTTP ${response.status}).`, response.status);
  const answer = await response.json();
  if (!response.ok) throw new ApiError(answer.error, response.status);
  return answer;
}

export const pictureUrl = (image, size) => `api/images/${image.id}/${size}`;
