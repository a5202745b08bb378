/** One word for sh, bash and zsh. Only words that none of them expands are left bare. */
export function quote(word: string): string {
  return /^[\w/.,:@+-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
}

export const quoteAll = (words: readonly string[]): string => words.map(quote).join(" ");

/**
 * sshd hands a command to the user's login shell, which may be zsh, fish or tcsh. They all agree on a single-quoted
 * line of plain ASCII, so the script travels as octal escapes, and /bin/sh decodes and runs it.
 * Braces are escaped too: macOS's /bin/sh, bash 3.2, expands `{a,b}` inside "$(printf "...")".
 */
export function forLoginShell(script: string): string {
  const encoded = Buffer.from(`:;${script}`)
    .toString("latin1")
    .replace(/[^\w /.,:;=+|&<>()[\]*?#@-]/g, (char) => `\\${char.charCodeAt(0).toString(8).padStart(3, "0")}`);
  return `exec /bin/sh -c 'eval "$(printf "${encoded}")"'`;
}
