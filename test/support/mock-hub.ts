import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";

const PAGE_FILES = 4;
/** A closed range up to this size is a look at a header; a longer one is part of a download. */
const MAX_LOOK_BYTES = 2 ** 28;

const digest = (algorithm, ...pieces) =>
  pieces.reduce((hash, piece) => hash.update(piece), createHash(algorithm)).digest("hex");

export const isWeights = (path) => /\.(gguf|safetensors)$/.test(path);

export const filesIn = (folder) =>
  Object.fromEntries(readdirSync(folder).map((name) => [name, readFileSync(join(folder, name))]));

function isDownload({ isStorage, range }) {
  const [, first, last] = /^bytes=(\d+)-(\d+)$/.exec(range) ?? [];
  return isStorage && (!last || Number(last) - Number(first) > MAX_LOOK_BYTES);
}

async function listen(handle) {
  const server = createServer(handle);
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  const close = () => new Promise((resolve) => server.close(resolve).closeAllConnections());
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, close };
}

/** Hugging Face's routes on loopback. Like the real hub, it pages its listings and sends weights from another origin. */
export async function startMockHub() {
  const commits = new Map();
  const refs = new Map();
  const hub = {
    url: "",
    /** Every request: `{ path, range, token, isStorage }`. */
    requests: [],
    /** If set, requests without this token are refused as for a gated model. */
    token: undefined,
    /** Every request that carries this token is refused, even for a public model. */
    expiredToken: undefined,
    /** The hash that gives commits and files their ids in what is published next. */
    objectFormat: "sha1",
    /** Storage answers 400 rather than send more than this at once. */
    maxReplyBytes: 50e9,
    /** Sees each request first, and may return `[status, headers]` to refuse it. */
    intercept: (_request) => undefined,
    ignoresRanges: false,
    /** Sends the body of a download of weights. Replace it to cut, stall or damage one. */
    send: (response, bytes) => void response.end(bytes),
    /** The requests that download weights, as opposed to looks at a header. */
    downloads: () => hub.requests.filter(isDownload),
    /** `files` maps paths to bytes, or to `{ data, size }` for one that is listed as larger. Returns the commit. */
    publish(repo, files, revision = "main") {
      const entries = Object.entries<Buffer & { data?; size? }>(files).map(([path, file]) => {
        const data = file.data ?? Buffer.from(file);
        const lfs = isWeights(path) ? { oid: digest("sha256", data) } : undefined;
        const oid = digest(hub.objectFormat, `blob ${data.length}\0`, data);
        return { data, listed: { type: "file", path, size: file.size ?? data.length, oid, lfs } };
      });
      const commit = digest(hub.objectFormat, repo, ...entries.map(({ listed }) => listed.oid));
      commits.set(commit, entries);
      refs.set(`${repo}@${revision}`, commit).set(`${repo}@${commit}`, commit);
      return commit;
    },
    close: () => Promise.all([api.close(), storage.close()]),
  };

  function record(request, isStorage) {
    const url = new URL(request.url, hub.url);
    const { range, authorization } = request.headers;
    const seen = { path: decodeURIComponent(url.pathname), range, token: authorization?.slice(7), isStorage };
    hub.requests.push(seen);
    return { ...seen, page: Number(url.searchParams.get("cursor")) };
  }

  function serveFile(response, { path, range, isStorage }) {
    const [, commit, name] = /\/resolve\/(\w+)\/(.+)$/.exec(path) ?? [];
    const file = commits.get(commit)?.find(({ listed }) => listed.path === name);
    if (!file) return response.writeHead(404).end();
    const [, first, last] = /^bytes=(\d+)-(\d*)$/.exec(hub.ignoresRanges ? "" : range) ?? [];
    const [start, end] = [Number(first ?? 0), last ? Number(last) + 1 : file.listed.size];
    if (end - start > hub.maxReplyBytes) return response.writeHead(400).end();
    response.writeHead(first ? 206 : 200, {
      "content-length": end - start,
      ...(first && { "content-range": `bytes ${start}-${end - 1}/${file.listed.size}` }),
    });
    const bytes = file.data.subarray(start, end);
    if (isDownload({ isStorage, range })) hub.send(response, bytes);
    else response.end(last ? Buffer.concat([bytes], end - start) : bytes);
  }

  function serve(isStorage, handle) {
    return listen((request, response) => {
      const seen = record(request, isStorage);
      const refusal = hub.intercept(seen);
      if (refusal) response.writeHead(refusal[0], refusal[1]).end();
      else handle(response, seen, request);
    });
  }

  const storage = await serve(true, serveFile);
  const api = await serve(false, (response, seen, request) => {
    if (seen.token && seen.token === hub.expiredToken) {
      return response.writeHead(401, { "x-error-message": "Invalid credentials in Authorization header" }).end();
    }
    const refuse = (status, code) => response.writeHead(status, { "x-error-code": code }).end();
    if (hub.token && seen.token !== hub.token) return refuse(401, "GatedRepo");
    const [, repo, route, revision] = /^\/api\/models\/([^/]+\/[^/]+)\/(revision|tree)\/(.+)$/.exec(seen.path) ?? [];
    if (!repo && isWeights(seen.path)) return response.writeHead(302, { location: storage.url + request.url }).end();
    if (!repo) return serveFile(response, seen);
    const sha = refs.get(`${repo}@${revision}`);
    if (!sha) return refs.has(`${repo}@main`) ? refuse(404, "RevisionNotFound") : refuse(401, "RepoNotFound");
    if (route === "revision") return response.end(JSON.stringify({ sha }));
    const rest = commits.get(sha).slice(seen.page * PAGE_FILES);
    if (rest.length > PAGE_FILES)
      response.setHeader("link", `<${hub.url}${seen.path}?cursor=${seen.page + 1}>; rel="next"`);
    response.end(JSON.stringify(rest.slice(0, PAGE_FILES).map(({ listed }) => listed)));
  });
  hub.url = api.url;
  return hub;
}
