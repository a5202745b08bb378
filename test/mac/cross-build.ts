// `npm run macos -- compile|link` checks the native sources for Apple silicon on Linux, with zig: see docs/mac.md.
import { execFile, spawnSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, relative } from "node:path";
import pLimit from "p-limit";
import { messageOf } from "../../core/errors.js";
import { packageRoot } from "../../core/paths.js";
import { quote, quoteAll } from "../../deploy/ssh/quote.js";
import { cached } from "../../native/build-tools/cache.js";
import { llamaSource, prebuiltLibraries } from "../../native/build-tools/llama.js";
import { parallelJobs, runTool, runToolAloud } from "../../native/build-tools/tool.js";
import { LLAMA_RELEASE } from "../../native/locations.js";

const ZIG_VERSION = "0.17.1";
const TARGET = ["-target", "aarch64-macos.14.0", "-O0", "-g0", "-fno-sanitize=undefined"];
const TIMEOUT_MS = 10 * 60_000;
const folder = join(packageRoot, "native", "build", "macos");
const require = createRequire(import.meta.url);

/** zig brings clang, Apple's C headers and libc++. Its makers publish it as a Python package. */
function installZig() {
  const installed = cached(`zig-${ZIG_VERSION}`, (scratch) => {
    runTool("python3", ["-m", "pip", "install", "--only-binary=:all:", "--target", scratch, `ziglang==${ZIG_VERSION}`]);
    return join(scratch, "ziglang");
  });
  return join(installed, "zig");
}

function writeTool(name, script) {
  writeFileSync(join(folder, name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  return join(folder, name);
}

/** zig's own driver knows neither precompiled headers nor -fsyntax-only, so its clang is run with the flags it gives. */
function clangFlags(zig) {
  const source = join(folder, "empty.cpp");
  // zig prints the command only for a file that it has not cached.
  writeFileSync(source, `// ${Date.now()}\n`);
  const options = { encoding: "utf8", env: { ...process.env, ZIG_VERBOSE_CC: "1" }, timeout: TIMEOUT_MS };
  const { stderr, error } = spawnSync(zig, ["c++", ...TARGET, "-c", source, "-o", `${source}.o`], options);
  const flags = / (--no-default-config .*) -c -o /.exec(stderr ?? "")?.[1];
  if (!flags) throw new Error(`zig did not give its flags: ${error?.message ?? stderr}`);
  return flags.replace(/-MD -MV -MF \S+/, "");
}

/** Writes the tools that CMake is to call, and returns its settings for them. */
function toolchain(zig) {
  mkdirSync(folder, { recursive: true });
  const compiler = writeTool(
    "zig-c++",
    `case " $* " in *" -c "*) exec ${quote(zig)} clang ${clangFlags(zig)} "$@";; esac
exec ${quoteAll([zig, "c++", ...TARGET])} "$@"`,
  );
  // CMake asks this for the host's version, and without an answer leaves out the libraries' search path.
  writeTool("sw_vers", "echo 14.0");
  process.env.PATH = `${folder}:${process.env.PATH}`;
  return {
    CMAKE_SYSTEM_NAME: "Darwin",
    CMAKE_SYSTEM_PROCESSOR: "arm64",
    CMAKE_OSX_SYSROOT: "",
    CMAKE_BUILD_TYPE: "None",
    CMAKE_TRY_COMPILE_TARGET_TYPE: "STATIC_LIBRARY",
    CMAKE_CXX_COMPILER: compiler,
    CMAKE_CXX_COMPILER_LAUNCHER: "",
    CMAKE_AR: writeTool("zig-ar", `exec ${quote(zig)} ar "$@"`),
    CMAKE_RANLIB: writeTool("zig-ranlib", `exec ${quote(zig)} ranlib "$@"`),
    CMAKE_INSTALL_NAME_TOOL: "/bin/true",
  };
}

function configureTitan(name, tools, libraries) {
  const settings = {
    ...tools,
    CMAKE_EXPORT_COMPILE_COMMANDS: "ON",
    CMAKE_JS_INC: require("node-api-headers").include_dir,
    LLAMA_SOURCE: llamaSource(),
    LLAMA_LIBRARIES: libraries.join(";"),
    NODE_ADDON_API: dirname(require.resolve("node-addon-api")),
    RUNTIME_DIR: join(folder, name),
  };
  const flags = Object.entries(settings).map(([key, value]) => `-D${key}=${value}`);
  runTool("cmake", ["-S", join(packageRoot, "native"), "-B", join(folder, name), ...flags]);
  return join(folder, name);
}

/** Runs the commands of the real build, short of making code, which would take three times as long. */
async function compile(tools) {
  const commands = JSON.parse(
    readFileSync(join(configureTitan("compile", tools, []), "compile_commands.json"), "utf8"),
  );
  const run = ({ command, directory, file }, more = "") =>
    new Promise((resolve) => {
      execFile(
        "/bin/sh",
        ["-c", `exec ${command} ${more}`],
        { cwd: directory, timeout: TIMEOUT_MS },
        (error, _, stderr) => {
          process.stderr.write(stderr);
          resolve(error ? [relative(packageRoot, file)] : []);
        },
      );
    });
  const limit = pLimit(Number(parallelJobs()));
  const headers = commands.filter(({ command }) => command.includes("-emit-pch"));
  const sources = commands.filter((command) => !headers.includes(command));
  const failed = [
    await limit.map(headers, (header) => run(header)),
    await limit.map(sources, (source) => run(source, "-fsyntax-only -Wno-unused-command-line-argument")),
  ].flat(2);
  if (failed.length > 0) throw new Error(`These do not compile for macOS: ${failed.join(", ")}`);
  console.log(`${sources.length} sources compile for macOS.`);
}

function link(tools) {
  const prebuilt = prebuiltLibraries("darwin-arm64");
  const libraries = readdirSync(prebuilt).flatMap((name) => (name.endsWith(".dylib") ? join(prebuilt, name) : []));
  const titan = configureTitan("link", tools, libraries);
  runToolAloud("cmake", ["--build", titan, "--parallel", parallelJobs()]);

  // The addon leaves Node's symbols to be found as it loads, so the linker is silent about any other that is missing.
  const symbols = runTool("llvm-nm", ["-m", "-u", join(titan, "titan.node")])
    .trim()
    .split("\n");
  const missing = symbols.filter((line) => !/\(from | _(napi|uv)_/.test(line));
  if (missing.length > 0) throw new Error(`No library has these:\n${missing.join("\n")}`);
  const ofLlama = symbols.filter((line) => /\(from lib(llama|ggml)/.test(line));
  console.log(`titan.node links for macOS, with ${ofLlama.length} symbols from llama.cpp ${LLAMA_RELEASE}.`);
}

try {
  const task = new Map(Object.entries({ compile, link })).get(process.argv[2]);
  if (!task) throw new Error("usage: npm run macos -- compile|link");
  await task(toolchain(installZig()));
} catch (error) {
  console.error(messageOf(error));
  process.exitCode = 1;
}
