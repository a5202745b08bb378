import { TitanError } from "../../core/errors.js";

/** The prebuilt llama.cpp libraries set these. */
const MIN_MACOS = 14;
const MIN_GLIBC = 2.34;

/** What a machine is. `os` and `arch` have Node's names. */
export interface MachineFacts {
  os: string;
  arch: string;
  /** The version of macOS, or of glibc. Empty on a Linux with another C library. */
  version: string;
  home: string;
  user: string;
  /** The back ends whose drivers it has. Metal needs no library of its own. */
  gpus: string[];
}

/** Each entry is a shell command. The script prints `name=output`, on one line each, and never fails. */
export function querying(commands: Record<string, string>): string {
  return Object.entries(commands)
    .map(([name, command]) => `printf '${name}='; { ${command}; } 2>/dev/null | tr '\\n' ' '; echo`)
    .join("\n");
}

export function parseAnswers(output: string): (name: string) => string {
  const lines = output.split("\n");
  return (name) => (lines.find((line) => line.startsWith(`${name}=`)) ?? "").slice(name.length + 1).trim();
}

export const MACHINE_QUERIES: Record<string, string> = {
  os: "uname -s",
  // Under Rosetta, uname reports an Intel CPU.
  arch: `if [ "$(sysctl -n hw.optional.arm64)" = 1 ]; then echo arm64; else uname -m; fi`,
  version: "sw_vers -productVersion || getconf GNU_LIBC_VERSION",
  home: `printf %s "$HOME"`,
  user: "id -un",
  gpus: "if [ -e /dev/nvidiactl ]; then echo cuda vulkan; elif ls /dev/dri/render* >/dev/null; then echo vulkan; fi",
};

export function machineFacts(answer: (name: string) => string): MachineFacts {
  return {
    os: answer("os").toLowerCase(),
    arch: answer("arch").replace("x86_64", "x64").replace("aarch64", "arm64"),
    version: answer("version").replace("glibc ", ""),
    home: answer("home"),
    user: answer("user"),
    gpus: answer("gpus").split(" ").filter(Boolean),
  };
}

type Platform = Pick<MachineFacts, "os" | "arch">;

export function describePlatform({ os, arch }: Platform): string {
  return `${{ darwin: "macOS", linux: "Linux" }[os] ?? os} on ${arch}`;
}

/** The engine is compiled where Titan is built, so it runs only on that kind of machine. */
export function checkPlatform(
  machine: Platform & Pick<MachineFacts, "version">,
  built: Platform = { os: process.platform, arch: process.arch },
): void {
  const refuse = (problem: string, hint: string): never => {
    throw new TitanError("unsupported", `the machine runs ${problem}`, { hint });
  };
  const [theirs, ours] = [describePlatform(machine), describePlatform(built)];
  if (!["macOS on arm64", "Linux on x64", "Linux on arm64"].includes(theirs)) {
    refuse(`${theirs}, for which Titan has no engine`, "Use a Mac with Apple silicon, or Linux on x64 or arm64.");
  }
  if (theirs !== ours) {
    refuse(
      `${theirs}, and this Titan is built for ${ours}`,
      "Build Titan there, and start its worker by hand with the keys from `titan init --join-file FILE`.",
    );
  }
  const [major = 0, minor = 0] = machine.version.split(".").map(Number);
  if (machine.os === "darwin" && major < MIN_MACOS) {
    refuse(`macOS ${machine.version}, and Titan needs ${MIN_MACOS} or later`, "Update macOS there.");
  }
  if (machine.os === "linux" && major * 100 + minor < Math.round(MIN_GLIBC * 100)) {
    const library = machine.version ? `glibc ${machine.version}` : "a C library other than glibc";
    refuse(`${library}, and Titan needs glibc ${MIN_GLIBC} or later`, "Use Debian 12, Ubuntu 22.04 or newer there.");
  }
}
