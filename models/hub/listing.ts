import { z } from "zod";
import { TitanError } from "../../core/errors.js";
import { MiB } from "../../core/units.js";
import { type HubName, isSafePath } from "./name.js";
import { collect, gatedError, type HubRequest, hubGet, LOCAL_MODEL_HINT, retrying } from "./request.js";
import { hubEndpoint, stallMs } from "./settings.js";

/** A page of the listing holds 1,000 files in about 300 kB. */
const MAX_ANSWER_BYTES = 16 * MiB;
const MAX_PAGES = 50;
/** Short, and tried only twice, so that a machine without the hub soon falls back on its cache. */
const MAX_SILENCE_MS = 15_000;
const ATTEMPTS = 2;

export interface HubFile {
  path: string;
  bytes: number;
  /** Absent where only the cache was asked. */
  hash?: string;
  /** Then `hash` is the content's SHA-256. Otherwise it is git's id of the blob. */
  isLfs?: boolean;
}

/** The files of one commit of a repository. */
export interface Listing {
  repo: string;
  commit: string;
  files: HubFile[];
}

/** A repository names its commits and blobs by SHA-1 or by SHA-256. */
export const GIT_HASH: RegExp = /^(?:[0-9a-f]{40}|[0-9a-f]{64})$/;

const Revision = z.object({ sha: z.string().regex(GIT_HASH) });
const Tree = z.array(
  z.object({
    type: z.string(),
    path: z.string(),
    oid: z.string().regex(GIT_HASH),
    size: z.int().nonnegative().default(0),
    // The hub masks the hashes of a gated repository with stars.
    lfs: z.object({ oid: z.string().regex(/^([0-9a-f]{64}|\*+)$/) }).nullish(),
  }),
);

function strangeAnswer(repo: string, what: string): TitanError {
  return new TitanError("unavailable", `the model hub's answer about ${repo} ${what}`, {
    hint: `Check HF_ENDPOINT, and whether this network needs a sign-in. ${LOCAL_MODEL_HINT}`,
  });
}

/** Asks the hub for the commit that a revision names, and for its files. */
export async function fetchListing(
  { repo, revision }: HubName,
  options: Pick<HubRequest, "signal" | "isWorthWaiting"> = {},
): Promise<Listing> {
  async function ask<T>(url: string, schema: z.ZodType<T>): Promise<{ value: T; next: string | undefined }> {
    const attempt = async (): Promise<[Headers, Buffer]> => {
      const reply = await hubGet({ ...options, repo, url, silenceMs: Math.min(stallMs(), MAX_SILENCE_MS) });
      return [reply.headers, await collect(reply.body, MAX_ANSWER_BYTES)];
    };
    const [headers, body] = await retrying(attempt, { signal: options.signal, attempts: ATTEMPTS });
    try {
      const next = /<([^>]+)>;\s*rel="next"/.exec(headers.get("link") ?? "")?.[1];
      return { value: schema.parse(JSON.parse(body.toString())), next: next && new URL(next, url).href };
    } catch {
      throw strangeAnswer(repo, "is not a list of files");
    }
  }

  const api = `${hubEndpoint()}/api/models/${repo}`;
  const commit = (await ask(`${api}/revision/${encodeURIComponent(revision)}`, Revision)).value.sha;
  const files: HubFile[] = [];
  let url: string | undefined = `${api}/tree/${commit}?recursive=true&expand=false`;
  for (let pages = 0; url; pages++) {
    if (pages === MAX_PAGES) throw strangeAnswer(repo, `runs past ${MAX_PAGES} pages`);
    const page: { value: z.infer<typeof Tree>; next: string | undefined } = await ask(url, Tree);
    for (const { type, path, oid, size, lfs } of page.value) {
      if (type !== "file") continue;
      if (!isSafePath(path)) throw strangeAnswer(repo, `names a file outside the repository: ${JSON.stringify(path)}`);
      if (lfs?.oid.startsWith("*")) throw gatedError(repo);
      files.push({ path, bytes: size, hash: lfs?.oid ?? oid, isLfs: Boolean(lfs) });
    }
    url = page.next;
  }
  return { repo, commit, files };
}

export function fileUrl({ repo, commit }: Listing, file: HubFile): string {
  return `${hubEndpoint()}/${repo}/resolve/${commit}/${file.path.split("/").map(encodeURIComponent).join("/")}`;
}
