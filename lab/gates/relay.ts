import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { hostOf, joinHostPort, portOf } from "../../proto/host-port.js";

export interface Relay {
  address: string;
  /** Cuts it when the next bytes come from this side, so that a call is lost on its way. */
  cutAtNextCall(): void;
  cut(): void;
}

/** Carries connections to a worker until it is cut. The coordinator then loses the worker, which itself runs on. */
export async function openRelay(target: string): Promise<Relay> {
  const sockets = new Set<Socket>();
  let armed = false;
  const cut = (): void => {
    server.close();
    for (const socket of sockets) socket.destroy();
  };
  const server = createServer({ noDelay: true }, (near) => {
    const far = connect({ host: hostOf(target), port: portOf(target), noDelay: true });
    near.on("data", () => armed && cut());
    for (const [from, to] of [
      [near, far],
      [far, near],
    ] as const) {
      sockets.add(from);
      from
        .on("error", () => {})
        .on("close", () => to.destroy())
        .pipe(to);
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    address: joinHostPort("127.0.0.1", (server.address() as AddressInfo).port),
    cutAtNextCall() {
      armed = true;
    },
    cut,
  };
}
