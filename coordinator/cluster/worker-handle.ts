import type { Client } from "@grpc/grpc-js";
import { unary } from "../../proto/calls.js";
import type { Traffic } from "../../proto/channel.js";
import { type Hello, NodeService, type WorkerStatistics } from "../../proto/services.js";
import type { WorkerConfig } from "./config.js";
import { type CallLimits, checkUsable, dial, HANDSHAKE_TIMEOUT_MS, type Service } from "./handshake.js";
import type { LocalWorker } from "./local-workers.js";

export interface Located {
  /** `host:port`. */
  address: string;
  hello: Hello;
}

/** Finds a worker and shakes hands. After a loss, `last` is where it was and what it said. */
export type Locate = (limits: CallLimits, last?: Located) => Promise<Located>;

/** A worker that has answered. It holds no connection: each client has its own. */
export class WorkerHandle {
  readonly name: string;
  /** Its entry in the cluster file, or for a local worker its process. */
  readonly config: WorkerConfig | undefined;
  readonly local: LocalWorker | undefined;
  readonly #locate: Locate;
  #located: Located;

  constructor(source: { name: string; config?: WorkerConfig; local?: LocalWorker; locate: Locate }, located: Located) {
    this.name = source.name;
    this.config = source.config;
    this.local = source.local;
    this.#locate = source.locate;
    this.#located = located;
  }

  get address(): string {
    return this.#located.address;
  }

  /** From the latest handshake. */
  get hello(): Hello {
    return this.#located.hello;
  }

  /** A client with a connection of its own, as in `client(ExpertService, "experts")`. The caller closes it. */
  client<C extends Client>(service: Service<C>, traffic?: Traffic): C {
    return dial(service, this.address, traffic);
  }

  /** Passes a new client to `use`, and closes it afterwards. */
  async withClient<C extends Client, Result>(
    service: Service<C>,
    use: (client: C) => Promise<Result>,
  ): Promise<Result> {
    const client = this.client(service);
    try {
      return await use(client);
    } finally {
      client.close();
    }
  }

  /** Finds the worker again and renews `address` and `hello`. Throws while it is away, drained or incompatible. */
  async rehandshake(limits: CallLimits = {}): Promise<Hello> {
    this.#located = await this.#locate(limits, this.#located);
    checkUsable(this.name, this.hello);
    return this.hello;
  }

  statistics({ timeoutMs = HANDSHAKE_TIMEOUT_MS, signal }: CallLimits = {}): Promise<WorkerStatistics> {
    return this.withClient(NodeService, (client) =>
      unary<WorkerStatistics>(this.name, { timeoutMs, signal }, (...rest) => client.statistics({}, ...rest)),
    );
  }

  /** Takes the worker out of service, or puts it back. Returns whether it was drained before. */
  async setDraining(
    draining: boolean,
    { timeoutMs = HANDSHAKE_TIMEOUT_MS, signal }: CallLimits = {},
  ): Promise<boolean> {
    const { wasDraining } = await this.withClient(NodeService, (client) =>
      unary<{ wasDraining: boolean }>(this.name, { timeoutMs, signal }, (...rest) =>
        client.drain({ draining }, ...rest),
      ),
    );
    return wasDraining;
  }
}
