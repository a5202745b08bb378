/** Turns tokens' bytes into text that is safe to show: no part of a character, and no part of a stop string. */
export class TextStream {
  /** Whether a stop string has appeared. Nothing from its start on is ever returned. */
  stopped = false;
  readonly #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  readonly #stops: string[];
  #held = "";

  constructor(stops: readonly string[] = []) {
    this.#stops = stops.filter((stop) => stop !== "");
  }

  /** Returns the text that these bytes have made certain. */
  push(bytes: Uint8Array): string {
    if (this.stopped) return "";
    const text = this.#held + this.#decoder.decode(bytes, { stream: true });
    const stopsAt = this.#stops.map((stop) => text.indexOf(stop)).filter((at) => at >= 0);
    this.stopped = stopsAt.length > 0;
    const certain = this.stopped ? Math.min(...stopsAt) : this.#possibleStopAt(text);
    this.#held = this.stopped ? "" : text.slice(certain);
    return text.slice(0, certain);
  }

  /** Returns what was held back. A character that was cut off is dropped. */
  end(): string {
    const rest = this.#held;
    this.#held = "";
    return rest;
  }

  #possibleStopAt(text: string): number {
    const longest = Math.max(0, ...this.#stops.map((stop) => stop.length));
    for (let at = Math.max(0, text.length - longest + 1); at < text.length; at++) {
      const tail = text.slice(at);
      if (this.#stops.some((stop) => stop.startsWith(tail))) return at;
    }
    return text.length;
  }
}
