/** `org/repo[@revision][:quant]`, taken apart. */
export interface HubName {
  repo: string;
  revision: string;
  /** In lower case. */
  quant: string | undefined;
}

const HOST = /^(?:hf:\/\/|(?:https?:\/\/)?(?:huggingface\.co|hf\.co)\/)/i;
const NAME = /^(\w[\w.-]{0,95}\/\w[\w.-]{0,95})\/?(?:(?:@|\/tree\/)([^\s:@]{1,200}))?(?::([^:@]{1,200}))?$/;

/** Whether a path from the hub stays inside the folder that it is joined to. */
export function isSafePath(path: string): boolean {
  return !/[\\\p{Cc}]/u.test(path) && path.split("/").every((part) => part !== "" && part !== "." && part !== "..");
}

/** Whether the text starts with the hub's address, and so cannot be meant as a local path. */
export function namesHub(text: string): boolean {
  return HOST.test(text.trim());
}

export function parseHubName(text: string): HubName | undefined {
  const [, repo, revision = "main", quant] = NAME.exec(text.trim().replace(HOST, "")) ?? [];
  if (!repo || !isSafePath(revision)) return undefined;
  return { repo, revision, quant: quant?.toLowerCase() };
}

export function formatHubName({ repo, revision, quant }: HubName): string {
  return `${repo}${revision === "main" ? "" : `@${revision}`}${quant ? `:${quant}` : ""}`;
}
