// The rate of plain TCP. `tcp-rate.ts PORT` receives; `tcp-rate.ts PORT HOST MEBIBYTES` sends and prints bytes/s.
import { once } from "node:events";
import { connect, createServer } from "node:net";

const [port, host, mebibytes] = process.argv.slice(2);
const BLOCK = Buffer.alloc(1 << 20);
const BLOCKS = Number(mebibytes);

if (host) {
  const socket = connect(Number(port), host).resume();
  await once(socket, "connect");
  const startMs = performance.now();
  for (let sent = 0; sent < BLOCKS; sent++) if (!socket.write(BLOCK)) await once(socket, "drain");
  await once(socket.end(), "close");
  console.log((BLOCKS * BLOCK.length * 1000) / (performance.now() - startMs));
} else {
  createServer((socket) => socket.resume()).listen(Number(port));
}
