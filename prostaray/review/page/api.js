// Requests to the server. Each carries the token of this page's address.

const token = new URLSearchParams(location.search).get("token");

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function address(path, query = {}) {
  return `${path}?${new URLSearchParams({ token, ...query })}`;
}

async function request(path, options) {
  const response = await fetch(address(path), options).catch(() => null);
  if (!response || response.status === 403) {
    throw new Refusal("The server has stopped. Earlier changes are saved. Start it again, and open its new address.", 0);
  }
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: "The server failed. Its terminal says why." }));
  throw new Refusal(error, response.status);
}

export const getJson = async (path) => (await request(path)).json();
export const getGreys = async (path) => new Uint16Array(await (await request(path)).arrayBuffer());
export const post = async (path, body = {}) => (await request(path, { method: "POST", body: JSON.stringify(body) })).json();
