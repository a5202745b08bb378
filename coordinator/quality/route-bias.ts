import "../inference/options.js";

declare module "../inference/options.js" {
  interface LoadOptions {
    routeBias?: number | undefined;
  }
}
