import { type Block, type Cell, cellLine, formatOn, type Report, type XyChart } from "../common/document.js";

/** A curve of more points is thinned to this many rows. */
const CURVE_ROWS = 6;

/** Markdown viewers render HTML, links and images, so the characters that start them are escaped. */
function plain(text: string): string {
  return text
    .replace(/[\s\p{Cc}]+/gu, " ")
    .replace(/[\\`*_[\]|~#$]/g, "\\$&")
    .replace(/&/g, "&amp;")
    .replace(/</g, "&lt;");
}

function table(header: string[], rows: Cell[][]): string {
  const line = (cells: Cell[]): string => `| ${cells.map((cell) => plain(cellLine(cell))).join(" | ")} |`;
  return [line(header), `|${" --- |".repeat(header.length)}`, ...rows.map(line)].join("\n");
}

function pointRows({ series, x, y }: XyChart): Cell[][] {
  return series.flatMap(({ name, points, style }) => {
    const stride = style === "curve" ? Math.ceil(points.length / CURVE_ROWS) : 1;
    return points
      .filter((_, at) => (points.length - 1 - at) % stride === 0)
      .map((point) => [point.label ? `${name}: ${point.label}` : name, formatOn(x, point.x), formatOn(y, point.y)]);
  });
}

function write(block: Block): string {
  switch (block.kind) {
    case "text":
      return plain(block.text);
    case "code": {
      const longest = (block.text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
      const fence = "`".repeat(longest + 1);
      return `${fence}text\n${block.text.replace(/[^\P{Cc}\n\t]/gu, "\uFFFD")}\n${fence}`;
    }
    case "tiles":
      return block.tiles
        .map(({ label, value, note }) => `- ${plain(label)}: **${plain(value)}**${note ? ` (${plain(note)})` : ""}`)
        .join("\n");
    case "details":
      return [`### ${plain(block.summary)}`, ...block.blocks.map(write)].join("\n\n");
    case "table":
      return table(block.header, block.rows);
    case "bar": {
      const rows = block.rows.map(({ label, values }) => [
        label,
        ...values.map((value) => formatOn(block.axis, value)),
      ]);
      return `### ${plain(block.title)}\n\n${table([block.axis.label, ...block.parts], rows)}`;
    }
    default:
      return `### ${plain(block.title)}\n\n${table(["Series", block.x.label, block.y.label], pointRows(block))}`;
  }
}

/** The same report for a pull request or a terminal. Charts become tables. */
export function renderMarkdown({ title, subtitle, sections }: Report): string {
  const body = sections.flatMap((section) => [`## ${plain(section.title)}`, ...section.blocks.map(write)]);
  return `${[`# ${plain(title)}`, ...(subtitle ? [plain(subtitle)] : []), ...body].join("\n\n")}\n`;
}
