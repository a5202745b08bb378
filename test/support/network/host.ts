import { once } from "node:events";
import { join } from "node:path";
import { ACCOUNT, Machine } from "./machine.js";
import { daemon, findTool, ip, until } from "./tools.js";
import { addressOn, assignAddress, LANS, layCable, plugIn, portOf } from "./wiring.js";

/** A machine with sshd. `login` is "key", "password" or "keyboard-interactive". */
export class Host extends Machine {
  user = ACCOUNT.user;
  password = ACCOUNT.password;
  hostKey = "";
  secondAddress = undefined;
  #sshd;

  constructor({ network, number, login, ...machine }) {
    super({ ...machine, address: addressOn(LANS[0], number) });
    Object.assign(this, { network, number, login });
  }

  async startSshd() {
    const command = [findTool("sshd"), "-D", "-e", "-f", join(this.dir, "sshd_config")];
    this.#sshd = daemon(this.wrap(command), join(this.dir, "sshd.log"));
    await until(`sshd on ${this.name} (see ${this.dir}/sshd.log)`, () => this.listensOn(22));
  }

  /** New connections are then refused. */
  async stopSshd() {
    this.#sshd.ref();
    if (this.#sshd.kill("SIGKILL")) await once(this.#sshd, "exit");
  }

  /** Runs a shell command as the host's user, from the coordinator, through OpenSSH's client. */
  ssh(command, options) {
    return this.network.coordinator.run(["ssh", "-o", "BatchMode=yes", this.address, command], options);
  }

  /**
   * Starts `titan worker` by hand, with keys from the coordinator's `titan init`, and waits until it listens.
   * Returns `{child, output, done}`.
   */
  async startWorker({ port = 7411, args = [], timeoutMs = 600_000, ...options } = {}) {
    const joinFile = join(this.dir, "join.json");
    const init = await this.network.coordinator.titan(["init", "--join-file", joinFile]);
    if (init.code !== 0) throw new Error(`titan init failed: ${init.stderr}`);
    const flags = ["--join", joinFile, "--host", "0.0.0.0", "--port", port, ...args];
    const worker = this.startTitan(["worker", ...flags], { timeoutMs, ...options });
    const ended = () => worker.child.exitCode !== null || worker.child.signalCode !== null;
    await until(`the worker on ${this.name}`, async () => ended() || (await this.listensOn(port)));
    if (ended()) throw new Error(`the worker on ${this.name} ended: ${(await worker.done).stderr}`);
    return worker;
  }

  /** Drops the host's frames in silence: neither side sees its link go down. */
  partition() {
    return ip(this.network.switchNamespace, ...this.#lans().map((lan) => `link set ${portOf(this, lan)} nomaster`));
  }

  /** Cuts this host off from another, in silence, and from nobody else. Returns what undoes that. */
  async partitionFrom(other) {
    const isolate = (state) =>
      ip(
        this.network.switchNamespace,
        ...[this, other].map((host) => `link set ${portOf(host, LANS[0])} type bridge_slave isolated ${state}`),
      );
    await isolate("on");
    return () => isolate("off");
  }

  async heal() {
    const commands = this.#lans().map((lan) => `link set ${portOf(this, lan)} master ${lan.bridge}`);
    await ip(this.network.switchNamespace, ...commands);
    await this.reachable();
  }

  /** As a new DHCP lease would. The client's ssh config and known_hosts keep the old address. */
  async changeAddress(address = addressOn(LANS[0], this.number + 100)) {
    await assignAddress(this, LANS[0], address);
    this.address = address;
    await this.reachable();
    return address;
  }

  /** Joins the host to the coordinator by a second interface, which bypasses the delay line. */
  async addSecondAddress() {
    const address = addressOn(LANS[1], this.number);
    await this.network.joinSecondLan();
    await layCable(this.network.switchNamespace, this, LANS[1]);
    await plugIn(this.network.switchNamespace, this, LANS[1], address);
    this.secondAddress = address;
    await this.reachable(address);
    return address;
  }

  reachable(address = this.address) {
    return until(`${this.name} at ${address}`, async () => (await this.network.coordinator.ping(address, 1)) >= 0);
  }

  #lans() {
    return this.secondAddress ? LANS : LANS.slice(0, 1);
  }
}
