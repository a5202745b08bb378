import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { minimumArenaBytes } from "../../coordinator/placement/arenas.js";
import { expertsOf, ownersOf } from "../../coordinator/placement/placement.js";
import { formatPlanFile, planFileFormat } from "../../coordinator/placement/plan-file.js";
import { planPlacement } from "../../coordinator/placement/plan-placement.js";
import { parseYaml } from "../../core/yaml-file.js";
import { asPrevious, GB, node, ownerNames, paperModel } from "./literals.js";

const check = (property, numRuns = 60) =>
  fc.assert(property, { seed: Number(process.env.SEED ?? 5), numRuns: numRuns * Number(process.env.RUNS ?? 1) });

const layouts = fc
  .record({
    layers: fc.integer({ min: 1, max: 14 }),
    experts: fc.constantFrom(8, 16, 60),
    k: fc.integer({ min: 1, max: 8 }),
    size: fc.constantFrom(3e4, 3e6, 3e7),
    mixed: fc.boolean(),
  })
  .map(({ size, mixed, ...shape }) =>
    paperModel({ ...shape, denseBytes: 10 * size, bytes: (at) => (mixed && at % 3 ? 1.3 : 1) * size }),
  );

const machines = fc.record({
  percent: fc.integer({ min: 0, max: 120 }),
  computeBytesPerSec: fc.constantFrom(5 * GB, 50 * GB, 300 * GB),
  diskBytesPerSec: fc.constantFrom(0.2 * GB, 3 * GB),
  roundTripMs: fc.constantFrom(0.1, 0.8, 20),
});

const cases = fc
  .record({
    layout: layouts,
    specs: fc.array(machines, { minLength: 2, maxLength: 7 }),
    options: fc.record({
      placement: fc.constantFrom("auto", "auto", "local", "layers", "striped"),
      replicas: fc.nat(2),
      wire: fc.constantFrom("exact", "fast"),
      localWorkers: fc.constantFrom(false, false, true),
    }),
  })
  .map(({ layout, specs, options }) => {
    const budget = (percent) => Math.ceil(minimumArenaBytes(layout.layers) + (percent / 100) ** 2 * layout.expertBytes);
    return { layout, options, nodes: specs.map(({ percent, ...rates }, at) => node(`n${at}`, budget(percent), rates)) };
  });

describe("any plan", () => {
  test("gives every expert distinct owners, within every budget", () => {
    check(
      fc.property(cases, ({ layout, nodes, options }) => {
        const plan = planPlacement(layout, nodes, options);
        const floor = minimumArenaBytes(layout.layers);
        expect(plan.layers.map(({ index }) => index)).toEqual(layout.layers.map(({ index }) => index));
        let wholeBytes = 0;
        for (const [at, layer] of plan.layers.entries()) {
          const { expertCount, bytesPerExpert } = layout.layers[at];
          if (layer.kind === "whole") wholeBytes += expertCount * bytesPerExpert;
          else {
            const copies = (first) => (first === 0 ? 1 : Math.min(1 + options.replicas, nodes.length - 1));
            const sound = (owners) =>
              owners.every((n) => nodes[n]) &&
              new Set(owners).size === copies(owners[0]) &&
              owners.length === copies(owners[0]);
            expect(layer.owners.filter(sound)).toHaveLength(expertCount);
          }
        }
        for (const [at, { arenaBytes }] of plan.nodes.entries()) {
          const serves = at === 0 ? wholeBytes < layout.expertBytes : expertsOf(plan, at).length > 0;
          expect(arenaBytes + (at === 0 ? wholeBytes : 0)).toBeLessThanOrEqual(nodes[at].budgetBytes);
          expect(Number.isInteger(arenaBytes)).toBe(true);
          if (serves) expect(arenaBytes).toBeGreaterThanOrEqual(floor);
          else expect(arenaBytes).toBe(0);
        }
        const working = plan.prediction.nodes.map(({ workShare }) => workShare > 0);
        if (options.placement === "layers") expect(working.slice(1)).not.toContain(false);
        if (options.placement === "striped" || (options.placement === "auto" && options.localWorkers)) {
          expect(working).not.toContain(false);
        }
        expect(plan.prediction.decodeTokensPerSec).toBeGreaterThan(0);
        expect(plan.prediction.prefillTokensPerSec).toBeLessThan(Number.POSITIVE_INFINITY);
      }),
      150,
    );
  });

  test("is the same each time, and survives its file", () => {
    check(
      fc.property(cases, ({ layout, nodes, options }) => {
        const plan = planPlacement(layout, nodes, options);
        expect(JSON.stringify(planPlacement(layout, nodes, options))).toBe(JSON.stringify(plan));
        const format = planFileFormat(
          layout,
          nodes.map(({ name }) => name),
        );
        expect(parseYaml(formatPlanFile(layout, plan), "plan.yaml", format)).toEqual(ownersOf(layout, plan));
      }),
      30,
    );
  });

  test("under auto is about as fast as any forced one", () => {
    check(
      fc.property(cases, ({ layout, nodes }) => {
        const speed = (placement) => planPlacement(layout, nodes, { placement }).prediction.decodeTokensPerSec;
        expect(speed("auto")).toBeGreaterThan(0.88 * Math.max(...["local", "layers", "striped"].map(speed)));
      }),
      40,
    );
  });

  test("stays as it is under noise in measurements and free memory, and when the workers are reordered", () => {
    const noise = fc.array(fc.integer({ min: -5, max: 5 }), { minLength: 28, maxLength: 28 });
    check(
      fc.property(cases, noise, ({ layout, nodes, options }, percents) => {
        const plan = planPlacement(layout, nodes, options);
        const shaken = nodes.map((facts, at) => {
          const by = (key, offset) => facts[key] * (1 + percents[4 * at + offset] / 100);
          const budgetBytes = Math.max(minimumArenaBytes(layout.layers), Math.round(by("budgetBytes", 0)));
          const rates = { computeBytesPerSec: by("computeBytesPerSec", 1), diskBytesPerSec: by("diskBytesPerSec", 2) };
          return { ...facts, ...rates, budgetBytes, roundTripMs: by("roundTripMs", 3) };
        });
        const reordered = [shaken[0], ...shaken.slice(1).reverse()];
        const again = planPlacement(layout, reordered, options, asPrevious(layout, nodes, plan, true));
        for (let at = 1; at < nodes.length; at++)
          expect(expertsOf(again, nodes.length - at)).toEqual(expertsOf(plan, at));
      }),
    );
  });
});

describe.each(["layers", "striped"])("%s over equal nodes", (placement) => {
  const sizes = fc.record({
    count: fc.integer({ min: 3, max: 12 }),
    gone: fc.nat(),
    experts: fc.constantFrom(16, 32, 128),
  });
  const setUp = ({ count, gone, experts }) => {
    const layout = paperModel({ layers: 24, experts });
    const all = Array.from({ length: count }, (_, at) => node(`n${at}`, layout.expertBytes));
    const odd = all[1 + (gone % (count - 1))];
    return { layout, all, odd: odd.name, rest: all.filter((facts) => facts !== odd) };
  };
  const moves = (layout, from, to, remembered = true) => {
    const first = planPlacement(layout, from, { placement });
    const second = planPlacement(layout, to, { placement }, remembered ? asPrevious(layout, from, first) : undefined);
    const after = ownerNames(layout, second);
    return ownerNames(layout, first).flatMap((was, at) => (was === after[at] ? [] : { was, now: after[at] }));
  };

  test("adding a worker moves experts only to it, and removing one moves only its own", () => {
    check(
      fc.property(sizes, (size) => {
        const { layout, all, odd, rest } = setUp(size);
        // Rounding shares to whole experts may cost a node a move in a few layers.
        const slack = placement === "striped" ? 0.01 * 24 * size.experts : 0;
        const added = moves(layout, rest, all);
        expect(added.length).toBeGreaterThan(0);
        expect(added.filter(({ now }) => now !== odd).length).toBeLessThanOrEqual(slack);
        expect(moves(layout, all, rest).filter(({ was }) => was !== odd).length).toBeLessThanOrEqual(slack);
      }),
      20,
    );
  });

  test("most experts stay even when the last plan is lost", () => {
    const { layout, all, rest } = setUp({ count: 8, gone: 3, experts: 128 });
    expect(moves(layout, all, rest, false).length / (24 * 128)).toBeLessThan(0.35);
  });
});
