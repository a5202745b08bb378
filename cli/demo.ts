// `npm start [-- MODEL [FLAGS]]` is `titan demo`.
process.argv.splice(2, 0, "demo");
await import("./main.js");
