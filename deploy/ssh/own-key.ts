import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import ssh2, { type ParsedKey } from "ssh2";
import { TitanError } from "../../core/errors.js";
import { keysDir } from "../../proto/key-files.js";
import { quote } from "./quote.js";

/** The key that Titan installs on a machine that takes only passwords. Having its own, it can take it away again. */
export const ownKeyPath = (): string => join(keysDir(), "ssh_ed25519");

function generateKey(): string {
  for (;;) {
    const key = ssh2.utils.generateKeyPairSync("ed25519").private;
    // ssh2 drops the leading zero bytes of about one key in 256, and then cannot read it back.
    if (!(ssh2.utils.parseKey(key) instanceof Error)) return key;
  }
}

function authorizedLine(): string {
  const key: ParsedKey | Error = ssh2.utils.parseKey(readFileSync(ownKeyPath()));
  if (!(key instanceof Error)) return `${key.type} ${key.getPublicSSH().toString("base64")} titan`;
  throw new TitanError("data_loss", `${ownKeyPath()} is damaged`, { hint: "Delete it and run `titan up` again." });
}

/** A script that authorises the key, which is made on first use. */
export function installKeyScript(): string {
  if (!existsSync(ownKeyPath())) {
    mkdirSync(dirname(ownKeyPath()), { recursive: true, mode: 0o700 });
    writeFileSync(ownKeyPath(), generateKey(), { mode: 0o600, flag: "wx" });
  }
  return `umask 077; mkdir -p "$HOME/.ssh"; file=$HOME/.ssh/authorized_keys; line=${quote(authorizedLine())}
    grep -qsxF "$line" "$file" && exit
    [ -z "$(tail -c 1 "$file" 2>/dev/null)" ] || echo >>"$file"
    echo "$line" >>"$file"`;
}

/** A script that removes that one line, and leaves every other key. */
export function removeKeyScript(): string {
  if (!existsSync(ownKeyPath())) return ":";
  return `file=$HOME/.ssh/authorized_keys; line=${quote(authorizedLine())}
    if grep -qsxF "$line" "$file"; then
      cp -p "$file" "$file.titan"
      grep -vxF "$line" "$file" >"$file.titan" || [ $? = 1 ]
      mv "$file.titan" "$file"
    fi`;
}
