import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { resolveSshHost } from "../../coordinator/cluster/ssh-config.js";
import { scratchDir } from "../support/scratch.js";

function configFrom(files, dir = scratchDir()) {
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(dir, name)), { recursive: true });
    writeFileSync(join(dir, name), text, { mode: 0o600 });
  }
  return [join(dir, "config")];
}

test("aliases, patterns, Match and Include resolve as they do in ssh", () => {
  const dir = scratchDir();
  const files = configFrom(
    {
      config: `Include "${dir}/conf.d/*.conf"
        Host studio lab-* !lab-9
          HostName=%h.example # a comment
          Port 2200
        Host nested
          Include "${dir}/nested"
          Port 2300
        Match host lab-2.example,other !user first
          User matched
        Match originalhost run exec "test %n = run"
          Port 2400
        Host *
          User fallback
          Port 2500`,
      "conf.d/a.conf": "Host lab-1\n user first\n",
      "conf.d/b.conf": "Host lab-1\n User second\n HostName 192.0.2.1\n",
      nested: "User inner\nHost elsewhere\n Port 1\n",
    },
    dir,
  );
  for (const alias of ["studio", "lab-1", "lab-2", "lab-9", "nested", "elsewhere", "run", "plain"]) {
    const reference = execFileSync("ssh", ["-F", files[0], "-G", alias], { encoding: "utf8", stdio: "pipe" });
    const value = (name) => new RegExp(`^${name} (.*)$`, "m").exec(reference)[1];
    const expected = { alias, hostName: value("hostname"), user: value("user"), port: Number(value("port")) };
    expect(resolveSshHost(alias, {}, files)).toMatchObject(expected);
  }
});

test("a file with a BOM, CRLF, quoted paths and options unknown to Titan is read", () => {
  const lines = ["\uFEFFHost mac", 'IdentityFile "~/my keys/%r"', 'Odd "open', "ProxyJump a,me@b:23", "Include more"];
  const files = configFrom({ config: lines.join("\r\n"), more: "IdentityAgent none\r\nProxyCommand nc %h %p" });
  expect(resolveSshHost("mac", { user: "lab" }, files)).toMatchObject({
    identityFiles: [join(homedir(), "my keys/lab")],
    proxyJump: ["a", "me@b:23"],
    proxyCommand: undefined,
    agentSocket: undefined,
  });
});

test("a bad line is named", () => {
  expect(() => resolveSshHost("a", {}, configFrom({ config: "\nPort many" }))).toThrow(/config:2: "many"/);
  expect(() => resolveSshHost("a", {}, configFrom({ config: "Include config" }))).toThrow(/nested more than 16/);
});
