/** Names every test that was skipped, and ends with one line of totals. In CI a skip fails the run. */
export default class SkipReporter {
  onTestRunEnd(modules, errors) {
    const tests = modules.flatMap((module) => [...module.children.allTests()]);
    const withState = (state) => tests.filter((test) => test.result().state === state);
    // A test of other people's data, which is not in the repository, says so with `skip("optional: ...")`.
    const isOptional = (test) => test.result().note?.startsWith("optional:");
    const skipped = withState("skipped");
    for (const test of skipped) {
      const { note } = test.result();
      console.log(`skipped: ${test.module.relativeModuleId} > ${test.fullName}${note ? ` (${note})` : ""}`);
    }
    const broken = modules.filter((module) => module.errors().length > 0).length + errors.length;
    const refused = process.env.CI ? skipped.filter((test) => !isOptional(test)).length : 0;
    if (refused > 0) {
      console.log("In CI, only tests of data that is not in the repository may skip.");
      process.exitCode = 1;
    }
    const failed = withState("failed").length + broken + refused;
    console.log(`${withState("passed").length} passed, ${failed} failed, ${skipped.length - refused} skipped`);
  }
}
