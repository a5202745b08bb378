/** HTML or XML that is safe to write as it is. */
export class Markup {
  readonly source: string;

  constructor(source: string) {
    this.source = source;
  }
}

export type Content = Markup | string | number | false | undefined | Content[];

const ENTITIES: Record<string, string> = { "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#39;" };
/** XML has no way to write these. */
const UNWRITABLE = /[^\P{Cc}\n\t]|[\p{Cs}\uFFFE\uFFFF]/gu;

function sourceOf(content: Content): string {
  if (content instanceof Markup) return content.source;
  if (Array.isArray(content)) return content.map(sourceOf).join("");
  if (content === false || content === undefined) return "";
  if (typeof content === "number") return String(Math.round(content * 1000) / 1000);
  return String(content)
    .replace(/[&<>"']/g, (character) => ENTITIES[character] as string)
    .replace(UNWRITABLE, "\uFFFD");
}

/** A template whose values are escaped, unless they are markup themselves. */
export function markup(literals: TemplateStringsArray, ...values: Content[]): Markup {
  return new Markup(literals.map((literal, at) => literal + sourceOf(values[at])).join(""));
}
