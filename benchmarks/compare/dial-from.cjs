// Preloaded into a host's processes behind the relay, which tells machines apart by the address that they dial from.
const { Socket } = require("node:net");

const { connect } = Socket.prototype;
Socket.prototype.connect = function (...args) {
  const [options] = args.flat();
  if (options?.host === "127.0.0.1") options.localAddress = process.env.RELAY_SOURCE;
  return connect.apply(this, args);
};
