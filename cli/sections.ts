import { type Block, cellText, type Section } from "../lab/common/document.js";
import { formatTable, printable } from "./output.js";

function formatBlock(block: Block): string[] {
  if (block.kind === "text") return [`${printable(block.text)}\n`];
  return block.kind === "table"
    ? [
        formatTable(
          block.header,
          block.rows.map((row) => row.map(cellText)),
        ),
      ]
    : [];
}

/** A report's sentences and tables for a terminal. Charts and details are left to the HTML. */
export function formatSections(sections: readonly Section[]): string {
  return sections
    .map(({ title, blocks }) => `${printable(title)}\n${blocks.flatMap(formatBlock).join("\n")}`)
    .join("\n");
}
