// Calls to the server. The token goes only in a header, and is kept only as long as the tab.

const KEPT = "hushlake.token";

export const token = {
  get: () => sessionStorage.getItem(KEPT),
  keep: (value) => sessionStorage.setItem(KEPT, value),
  forget: () => sessionStorage.removeItem(KEPT),
};

/** A failure with a message for the user. `status` is absent if the server did not answer. */
export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** A path whose values are escaped. It is relative, so that a proxy may serve the console under a prefix. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export async function get(route, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value !== ""));
  return parse((await send(query.size ? `${route}?${query}` : route)).content);
}

export const post = async (route, body) => parse((await send(route, body)).content);

/** Save the response as the file `name`, and return its headers. */
export async function download(name, route, body) {
  const { content, headers } = await send(route, body);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(content);
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  return headers;
}

/** Call `fetchAt(offset)`. If the result has shrunk below `offset`, fetch its last page instead. */
export async function fetchPage(fetchAt, offset, pageSize) {
  const page = await fetchAt(offset);
  if (offset === 0 || offset < page.total) return { ...page, offset };
  return fetchPage(fetchAt, Math.max(Math.ceil(page.total / pageSize) - 1, 0) * pageSize, pageSize);
}

async function send(route, body) {
  let response, content;
  try {
    response = await fetch(route, {
      method: body ? "POST" : "GET",
      headers: { authorization: `Bearer ${token.get()}`, "content-type": "application/json" },
      body: JSON.stringify(body),
    });
    content = await response.blob();
  } catch {
    throw new ApiError("The server did not answer. Check that `hushlake serve` is running.");
  }
  if (response.ok) return { content, headers: response.headers };
  if (response.status === 401) dispatchEvent(new Event("token-refused"));
  if (response.status === 403) dispatchEvent(new Event("access-refused"));
  const ours = content.type === "application/json"; // A proxy's error page is not.
  const message = ours ? (await parse(content)).error : `The server answered ${response.status}.`;
  throw new ApiError(message, response.status);
}

/** Whole numbers past 2^53 become BigInts, from their digits as they were sent. */
async function parse(content) {
  return JSON.parse(await content.text(), (_, value, context) => {
    if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
    if (!context) throw new ApiError("This browser would round a large number here. Use a newer one.");
    return /^-?\d+$/.test(context.source) ? BigInt(context.source) : value;
  });
}
