import { once } from "node:events";
import { type Command, InvalidArgumentError, Option } from "commander";
import type { Access } from "../../coordinator/api/http/access.js";
import { ApiServer } from "../../coordinator/api/server.js";
import { Service } from "../../coordinator/api/service.js";
import { DEFAULT_PARALLEL } from "../../coordinator/inference/options.js";
import { log } from "../../core/log.js";
import { expandHome } from "../../core/paths.js";
import { readTextFile } from "../../core/text-file.js";
import { MiB, parseDuration } from "../../core/units.js";
import { TABLES } from "../../library/options.js";
import { commaList, flagValue, integerIn } from "../../library/parsers.js";
import { joinHostPort } from "../../proto/host-port.js";
import { addEngineFlags, addPromptCacheFlag, type EngineFlags } from "../engine-flags.js";
import { interruptSignal } from "../exit.js";
import { MODEL_HELP } from "../model-argument.js";
import { withModel } from "../open-model.js";
import { printable } from "../output.js";

const DEFAULT_DRAIN = "60 s";

interface Flags extends EngineFlags, Access {
  port: number;
  parallel: number;
  queue: number;
  alias?: string[];
  chatTemplate?: string;
  drain?: number;
  json?: boolean;
}

function listOf(parse: (item: string) => string): (text: string, earlier?: string[]) => string[] {
  return (text, earlier = []) => [...earlier, ...commaList(text).map(parse)];
}

function parseHostName(text: string): string {
  const url = text.includes("://") ? text : `http://${text}`;
  if (URL.canParse(url)) return new URL(url).hostname.replace(/^\[|\]$/g, "");
  throw new InvalidArgumentError("Give a name such as titan.example.org.");
}

function parseOrigin(text: string): string {
  const { protocol, host } = URL.canParse(text) ? new URL(text) : { protocol: "", host: "" };
  if (host) return `${protocol}//${host}`.toLowerCase();
  throw new InvalidArgumentError("Give a scheme and a host, such as http://localhost:3000.");
}

async function serve(spec: string, flags: Flags): Promise<void> {
  const signal = interruptSignal();
  const { host, alias, queue, chatTemplate, apiKey, ...engineFlags } = flags;
  const template = chatTemplate && (await readTextFile(expandHome(chatTemplate), "chat template", MiB));
  const server = await ApiServer.listen({ ...flags, apiKey: apiKey?.trim() }, flags.port);
  const url = `http://${joinHostPort(host, server.port)}`;
  log.info(`loading; ${url}/health says when it is ready`);
  try {
    await withModel(
      spec,
      { ...engineFlags, sequences: flags.parallel, conversations: true, growsContext: true, signal },
      async (model) => {
        const service = await Service.start(model, { spec, alias, queue, template });
        const [name] = service.names;
        server.serve(service);
        const ready = { url, host, port: server.port, model: name, pid: process.pid };
        process.stdout.write(flags.json ? `${JSON.stringify(ready)}\n` : `listening on ${url}\n`);
        const { contextTokens } = model.plan.context;
        log.info(
          printable(
            `serving "${name}" with ${contextTokens} tokens of context: API at ${url}/v1, dashboard at ${url}/`,
          ),
        );
        if (!signal.aborted) await once(signal, "abort");
        await server.drain(flags.drain ?? parseDuration(DEFAULT_DRAIN));
      },
    );
  } finally {
    await server.close();
  }
}

export function register(program: Command): void {
  const command = program
    .command("serve")
    .description("serve the OpenAI and Anthropic APIs, and a dashboard")
    .argument("<model>", MODEL_HELP)
    .option("--host <host>", "the address to listen on; any but loopback needs an API key", "127.0.0.1")
    .option("--port <port>", "the port; 0 picks a free one and prints it", integerIn(0, 65535), 8080)
    .addOption(new Option("--api-key <key>", "the key that clients must send").env("TITAN_API_KEY"))
    .option("--allow-host <names>", "further names by which clients reach this server", listOf(parseHostName))
    .option("--allow-origin <origins>", "web pages elsewhere that may call the API", listOf(parseOrigin))
    .option("--alias <names>", "what clients call the model (default: its own name)", listOf(String))
    .option(
      "--parallel <n>",
      "answers to compute at once; they share --ctx",
      TABLES.loadModel.parallel,
      DEFAULT_PARALLEL,
    )
    .option("--queue <n>", "answers that may wait before clients get 429", integerIn(0, 1024), 64)
    .option("--chat-template <file>", "a Jinja template to use in place of the model's")
    .option(
      "--drain <time>",
      `how long requests may go on after SIGTERM (default: ${DEFAULT_DRAIN})`,
      flagValue(parseDuration),
    )
    .option("--json", "print one line of JSON once it is ready");
  addEngineFlags(addPromptCacheFlag(command))
    .addHelpText("after", "\nExample:\n  titan serve ibm-granite/granite-3.1-1b-a400m-instruct --port 8080")
    .action(serve);
}
