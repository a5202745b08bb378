import { appendFileSync, existsSync, readFileSync, renameSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { createNetwork, skipWithoutNetwork, until } from "../support/network/network.js";
import { titanOnTerminal } from "../support/network/terminal.js";
import { tool } from "../support/network/tools.js";
import { each, report } from "./nodes.js";

describe.skipIf(skipWithoutNetwork())("logging in to sshd", () => {
  let network, laptop, good, unknown, password, interactive, wrongKey, refusing, silent;
  const ssh = (name) => join(laptop.home, ".ssh", name);
  const authorizedKeys = (host) => join(host.home, ".ssh/authorized_keys");
  /** `down` does no more than log in to a host that has no Titan. */
  const visit = (name, flags = [], options = {}) => report(laptop, ["down", "--nodes", name, ...flags], options);

  beforeAll(async () => {
    const hosts = [{}, { known: false }, { login: "password" }, { login: "keyboard-interactive" }, {}, {}, {}];
    network = await createNetwork({ hosts });
    laptop = network.coordinator;
    [good, unknown, password, interactive, wrongKey, refusing, silent] = network.hosts;
    writeFileSync(authorizedKeys(wrongKey), `${wrongKey.hostKey}\n`);
    await refusing.stopSshd();
    await silent.partition();
    const config = `Host ${silent.name}\n  ConnectTimeout 2\nHost *\n  HashKnownHosts yes\n  ConnectTimeout 60\n`;
    writeFileSync(ssh("config"), config + readFileSync(ssh("config"), "utf8"));
    await laptop.titan(["init", ...network.hosts.map(({ name }) => name)]);
  });
  afterAll(() => network?.down());

  test("with no terminal, each host's fault is reported in ssh's words, and the others go on", async () => {
    // Stdin stays open, so a question would hang.
    const { code, stdout, stderr } = await laptop.startTitan(["up"]).done;
    expect(code).toBe(1);
    expect(stdout).toMatch(/^host1 +installed +cpu/m);
    expect(stdout.match(/^host\d +failed$/gm)).toHaveLength(6);
    for (const reason of [
      /host2: Host key verification failed: the key ssh-ed25519 SHA256:\S+ is unknown\n.*--accept-new-host-keys/,
      /host3: lab@host3: Permission denied \(publickey,password\)\n.*on a terminal/,
      /host4: lab@host4: Permission denied \(publickey,keyboard-interactive\)/,
      /host5: lab@host5: Permission denied \(publickey\)/,
      /host6: ssh: connect to host 198.18.77.16 port 22: Connection refused\n.*Remote Login/,
      /host7: ssh: connect to host 198.18.77.17 port 22: Connection timed out/,
    ]) {
      expect(stderr).toMatch(reason);
    }
    expect(existsSync(unknown.titanHome)).toBe(false);
  });

  test("a host that accepts the connection and says nothing times out too", async () => {
    await silent.heal();
    await silent.stopSshd();
    silent.start([process.execPath, "-e", "net.createServer().listen(22)"]);
    await until("the mute server", () => silent.listensOn(22));
    expect((await visit("host7")).nodes.host7.error.message).toContain("Connection timed out");
  });

  test("an unknown host key needs consent, and is then filed, hashed, where ssh finds it", async () => {
    const before = readFileSync(ssh("known_hosts"), "utf8");
    const answer = (keys) => titanOnTerminal(laptop, ["down", "--nodes", "host2"], [[/Trust it\? \[y\/N\]/, keys]]);
    const refused = await answer("n\r");
    const [, fingerprint] = (await tool("ssh-keygen", "-lf", join(unknown.dir, "host_key.pub"))).split(" ");
    expect(refused).toMatchObject({ code: 1, stdout: expect.stringContaining(`${fingerprint}. Trust it?`) });
    expect(readFileSync(ssh("known_hosts"), "utf8")).toBe(before);

    expect((await answer("y\r")).code).toBe(0);
    expect(readFileSync(ssh("known_hosts"), "utf8").slice(before.length)).toMatch(/^\|1\|\S+ ssh-ed25519 \S+\n$/);
    expect((await unknown.ssh("true")).code).toBe(0);
  });

  test("entries that ssh hashed are read, and a changed key is refused whatever the flags", async () => {
    const before = readFileSync(ssh("known_hosts"), "utf8");
    writeFileSync(ssh("known_hosts"), `${unknown.address} ${unknown.hostKey}\n${good.address} ${unknown.hostKey}\n`);
    await tool("ssh-keygen", "-H", "-f", ssh("known_hosts"));
    const { nodes } = await visit("host1,host2,host5", ["--accept-new-host-keys"]);
    writeFileSync(ssh("known_hosts"), before);
    expect(nodes.host1.error.message).toMatch(/Host key verification failed: .* has changed \(.*known_hosts:2\)/);
    expect(nodes.host1.error.hint).toContain(`-R ${good.address}`);
    expect(nodes.host2.result).toBe("not installed");
    expect(nodes.host5.error.message).toContain("Permission denied");
    expect(await good.listensOn(7411)).toBe(true);
  });

  test("the agent, and an included alias with its own identity and a jump host, are used", async () => {
    const socket = join(laptop.dir, "agent");
    laptop.start(["ssh-agent", "-D", "-a", socket]);
    await until("the agent", () => existsSync(socket));
    const env = { SSH_AUTH_SOCK: socket };
    await laptop.run(["ssh-add", ssh("id_ed25519")], { env });
    renameSync(ssh("id_ed25519"), ssh("elsewhere"));
    await tool("ssh-keygen", "-q", "-t", "rsa", "-b", 2048, "-N", "", "-f", ssh("lab key"));
    appendFileSync(authorizedKeys(wrongKey), readFileSync(ssh("lab key.pub")));
    writeFileSync(ssh("lab.conf"), 'Host host5\n  IdentityFile "~/.ssh/lab key"\n  ProxyJump host2\n');
    writeFileSync(ssh("config"), `Include lab.conf\n${readFileSync(ssh("config"), "utf8")}`);
    const { nodes } = await visit("host2,host5", [], { env });
    renameSync(ssh("elsewhere"), ssh("id_ed25519"));
    expect(each(nodes, "result")).toEqual(["not installed", "not installed"]);
  });

  test("Ctrl-C at the password ends the command", async () => {
    const { code, stdout } = await titanOnTerminal(
      laptop,
      ["up", "--nodes", "host3,host4"],
      [[/Password for/, "\x03"]],
    );
    expect(code).toBe(130);
    expect(stdout.match(/Password for/g)).toHaveLength(1);
  });

  test("one password serves both kinds of login, a key replaces it, and a purge takes that key away", async () => {
    const theirs = `${good.hostKey} someone else`;
    writeFileSync(authorizedKeys(password), theirs, { mode: 0o600 });
    await tool("chown", "--reference", password.home, authorizedKeys(password));
    const replies = [
      [/Password for lab@/, `${password.password}\r`],
      [/Install a key .*\[y\/N\]/, "y\r"],
    ];
    const { code, stdout } = await titanOnTerminal(laptop, ["up", "--nodes", "host3,host4"], replies);
    expect(stdout).toMatch(/host3 +installed.*\nhost4 +installed/s);
    expect(code).toBe(0);
    expect(stdout.match(/Password for/g)).toHaveLength(1);
    expect(stdout).not.toContain(password.password);
    const search = await laptop.run(["grep", "-rlF", password.password, laptop.home, password.home]);
    expect(search).toMatchObject({ code: 1, stdout: "" });
    expect(statSync(join(laptop.titanHome, "keys/ssh_ed25519")).mode & 0o777).toBe(0o600);

    expect(each((await visit("host3,host4", ["--purge"])).nodes, "result")).toEqual(["purged", "purged"]);
    expect(readFileSync(authorizedKeys(password), "utf8")).toBe(`${theirs}\n`);
    expect(readFileSync(authorizedKeys(interactive), "utf8")).toBe("");
  });

  test("a mistyped password is asked for again", async () => {
    const replies = [
      [/Password for/, "wrong\r"],
      [/the last one was refused/, `${password.password}\r`],
    ];
    const { code, stdout } = await titanOnTerminal(laptop, ["down", "--nodes", "host3"], replies);
    expect({ code, stdout }).toEqual({ code: 0, stdout: expect.stringContaining("not installed") });
  });
});
