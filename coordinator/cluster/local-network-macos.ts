/** From macOS 15, dialling the LAN, Bonjour and .local names need consent, and a denial looks like EHOSTUNREACH. */
export function localNetworkHint(platform: NodeJS.Platform = process.platform): string | undefined {
  if (platform !== "darwin") return undefined;
  return "Allow your terminal app in System Settings > Privacy & Security > Local Network, then open it again.";
}
