import { writeFileSync } from "node:fs";
import { answerCalls, die } from "../../dist/core/child.js";
import { TitanError } from "../../dist/core/errors.js";

answerCalls(
  {
    async echo(ask, emit) {
      emit("first");
      emit("second");
      return ask;
    },
    async refuse() {
      throw new TitanError("not_found", "no such thing", { hint: "Look elsewhere." });
    },
    async crash() {
      process.stderr.write("last words\n", die);
      await new Promise(() => {});
    },
    wait: (_, emit) => new Promise(() => emit("waiting")),
    async spin() {
      for (const endMs = Date.now() + 60_000; Date.now() < endMs; )
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1000);
    },
  },
  () => process.env.CLEANED && writeFileSync(process.env.CLEANED, ""),
);
