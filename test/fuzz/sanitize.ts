// `npm run sanitize -- address|thread [vitest's arguments]`: see docs/testing.md.
import { execFileSync, spawnSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { packageRoot } from "../../core/paths.js";

const TESTS = [
  "test/fuzz/worker",
  "test/fuzz/found",
  "test/cache",
  "test/worker/experts",
  "test/inference/exact-generated",
  "test/inference/failover",
  "test/inference/stages",
  "test/inference/fast-paths",
  "test/inference/tiled-products",
  "test/inference/blocked-attention",
];
const SUPPRESSIONS = join(packageRoot, "test", "fuzz", "thread-suppressions.txt");
const HOUR_MS = 3_600_000;

const SANITIZERS = {
  address: {
    runtime: "libasan.so",
    // Node frees little at its exit, and llama.cpp turns a failed allocation into an error.
    options: (log) => ({
      ASAN_OPTIONS: `log_path="${log}":detect_leaks=0:allocator_may_return_null=1:handle_abort=1`,
      // Beside ASan, UBSan writes only to stderr, which a worker's parent drops. So it aborts, and ASan logs that.
      UBSAN_OPTIONS: `log_path="${log}":halt_on_error=1:abort_on_error=1`,
    }),
  },
  thread: {
    runtime: "libtsan.so",
    options: (log) => ({
      TSAN_OPTIONS: `log_path="${log}":exitcode=0:allocator_may_return_null=1:report_thread_leaks=0:suppressions="${SUPPRESSIONS}"`,
    }),
  },
};

const [name, ...chosen] = process.argv.slice(2);
if (process.platform !== "linux" || !Object.hasOwn(SANITIZERS, name)) {
  console.error("usage, on Linux with GCC: npm run sanitize -- address|thread [test files]");
  process.exit(2);
}
const { runtime, options } = SANITIZERS[name];
const buildDir = join(packageRoot, "native", "build", name);
const reportsDir = join(buildDir, "reports");

function run(command, args, env) {
  const all = { CMAKE_BUILD_PARALLEL_LEVEL: "1", ...process.env, TITAN_GPU: "none", TITAN_SANITIZE: name, ...env };
  return (
    spawnSync("nice", [command, ...args], { cwd: packageRoot, env: all, stdio: "inherit", timeout: 2 * HOUR_MS })
      .status === 0
  );
}

/** GCC's runtime knows only the libraries that were loaded at its first report, a suppressed one included. */
function withAddonLines(report) {
  const frame = /<null> <null> \(titan\.node\+(0x\w+)\)/g;
  const offsets = [...report.matchAll(frame)].map(([, offset]) => offset);
  const input = offsets.join("\n");
  const lines = execFileSync("addr2line", ["-Cfps", "-e", join(buildDir, "runtime", "titan.node")], {
    input,
    maxBuffer: 1 << 28,
  });
  const names = lines.toString().split("\n").values();
  return report.replace(frame, () => names.next().value);
}

if (!run("npm", ["run", "-s", "build"])) process.exit(1);
rmSync(reportsDir, { recursive: true, force: true });
mkdirSync(reportsDir);
const preload = execFileSync("c++", [`-print-file-name=${runtime}`], { encoding: "utf8" }).trim();
const vitest = [join("node_modules", "vitest", "vitest.mjs"), "run", ...(chosen.length > 0 ? chosen : TESTS)];
const passed = run(process.execPath, vitest, { TITAN_PRELOAD: preload, ...options(join(reportsDir, "report")) });

// A report may come from a worker whose loss the test survives, so the files decide.
const reports = readdirSync(reportsDir).map((file) => readFileSync(join(reportsDir, file), "utf8"));
for (const report of reports) console.error(withAddonLines(report));
console.error(`${name}: ${reports.length} reports in ${reportsDir}; the tests ${passed ? "passed" : "failed"}`);
process.exitCode = passed && reports.length === 0 ? 0 : 1;
