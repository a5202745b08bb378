/** From macOS 15, dialling the LAN, Bonjour and .local names need consent, and a denial looks like EHOSTUNREACH. */
export function localNetworkHint(platform: NodeJS.Platform = process.platform): string | undefined {
  if (platform !== "darwin") return undefined;
  const pane = "System Settings > Privacy & Security > Local Network";
  // What ssh starts needs no consent, but that is reported to end with the login.
  if (process.env.TITAN_DETACHED) {
    return `macOS may deny a detached job the network: allow node in ${pane} there, or run it without --detach.`;
  }
  return `Allow your terminal app in ${pane}, then open it again.`;
}
