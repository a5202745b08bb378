import { linkSync, mkdirSync, readdirSync, readFileSync, realpathSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { listModels, recordModel } from "../../models/catalog.js";
import { draftHeadBeside } from "../../models/draft-heads.js";
import { ggufVariants } from "../../models/hub/gguf-variants.js";
import { locateModel } from "../../models/locate.js";
import { resolveModel } from "../../models/resolve.js";
import { withMtpLayer } from "../support/generated/draft-heads.js";
import { generatedModel } from "../support/generated-models.js";
import { scratchDir } from "../support/scratch.js";
import { ggufBytes, hub, pull, useOwnHub } from "./own-hub.js";

const MODEL = await ggufBytes();
const SIDE = "a side file";
const A = {
  "Toy-Q8_0.gguf": MODEL,
  "Toy-Q4_0.gguf": MODEL,
  "mtp-Toy-Q8_0.gguf": SIDE,
  "mtp-Toy-Q4_0.gguf": SIDE,
  "dflash-Toy-Q8_0.gguf": SIDE,
};

/** Each holds one model, which comes first. */
const ONE_MODEL = [
  ["Toy-UD-Q4_K_XL.gguf", "MTP/Toy-Q8_0-MTP.gguf", "mtp-Toy.gguf"],
  ["Toy-Q4_K_M.gguf", "mtp-Toy.gguf"],
  ["Toy-MTP-Q4_0.gguf", "eagle3-Toy-Q8_0.gguf", "dspark/Toy-Q8_0.gguf", "mmproj-F16.gguf"],
  ["Toy-IQ3_S.gguf", "Toy-imatrix.gguf", "Toy-Q8_0-MTP.gguf", "Toy-DFlash-Q8_0.gguf", "mtp.safetensors"],
  ["UD-IQ3_S/Toy-UD-IQ3_S.gguf", "Toy-Q8_0-MTP.gguf", "imatrix_unsloth.gguf", "mmproj-BF16.gguf", "README.md"],
];
const filesOf = ([model, ...others]: string[]) => ({
  [model]: MODEL,
  ...Object.fromEntries(others.map((path) => [path, SIDE])),
});

function folderWith(files) {
  const folder = join(scratchDir(), "mes modèles");
  for (const [path, bytes] of Object.entries<string>(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), bytes);
  }
  return folder;
}

useOwnHub();

describe("a GGUF's role", () => {
  const GB = 1e9;
  const pathsAs = (role, files) =>
    ggufVariants(files, role).flatMap((variant) => variant.files.map(({ path }) => path));

  test.each([
    ["mtp-Toy-Q4_0.gguf", 20, "mtp"],
    ["Q4_0/MTP_Toy.GGUF", 20, "mtp"],
    ["MTP/BF16/Toy-BF16.gguf", 20, "mtp"],
    ["EAGLE3-Toy.gguf", 20, "eagle3"],
    ["dflash.gguf", 20, "dflash"],
    ["dspark/dspark-Toy-BF16.gguf", 20, "dspark"],
    ["Toy.mmproj-Q8_0.gguf", 20, "mmproj"],
    ["Toy-imatrix.gguf", 20, "imatrix"],
    ["Toy-BF16.imatrix.gguf", 20, "imatrix"],
    ["Toy-BF16-imatrix.gguf", 0.1, "imatrix"],
    ["Toy-Q8_0-MTP.gguf", 2, "mtp"],
    ["Toy-Eagle3-F16.gguf", 1, "eagle3"],
    ["Toy-Q8_0-MTP.gguf", 40, "model"],
    ["Toy-MTP-IQ1_S.gguf", 7, "model"],
    ["Toy-MTP/Toy-Q4_0.gguf", 20, "model"],
    ["Smaller-MTP-Q4_0.gguf", 1, "model"],
    ["Toy-IQ2_XXS-imatrix.gguf", 9, "model"],
    ["imatrix/Toy-IQ4_XS.gguf", 18, "model"],
    ["mtpx-Q4_0.gguf", 1, "model"],
  ])("%s of %d GB, beside a model of 20 GB, is %s", (path, size, role) => {
    const files = [
      { path: "Toy-Q4_K_M.gguf", bytes: 20 * GB },
      { path, bytes: size * GB },
    ];
    expect(pathsAs(role, files)).toContain(path);
    expect(pathsAs("model", files)).toHaveLength(role === "model" ? 2 : 1);
  });

  test("allows for the type, since a whole model at 2 bits is an eighth of one at 16", () => {
    const files = [
      { path: "Toy-BF16.gguf", bytes: 64 * GB },
      { path: "Toy-MTP-IQ2_XXS.gguf", bytes: 9 * GB },
      { path: "Toy-MTP-Q8_0.gguf", bytes: 2 * GB },
    ];
    expect(pathsAs("mtp", files)).toEqual(["Toy-MTP-Q8_0.gguf"]);
  });

  test("follows the size of all parts, since a first part may hold only metadata", () => {
    const files = [
      { path: "Toy-Q4_0.gguf", bytes: 20 * GB },
      { path: "Toy-MTP-Q4_0-00001-of-00002.gguf", bytes: 1e7 },
      { path: "Toy-MTP-Q4_0-00002-of-00002.gguf", bytes: 21 * GB },
    ];
    expect([pathsAs("model", files).length, pathsAs("mtp", files)]).toEqual([3, []]);
  });
});

describe("on the hub", () => {
  test("a type and the default mean the model, and a hint offers no side file", async () => {
    hub.publish("acme/toy", A);
    expect(basename(await pull("acme/toy:Q4_0"))).toBe("Toy-Q4_0.gguf");
    expect(basename(await pull("acme/toy"))).toBe("Toy-Q8_0.gguf");
    await expect(pull("acme/toy:q2_k")).rejects.toMatchObject({ hint: expect.stringMatching(/It has q4_0, q8_0\.$/) });
  });

  test.each(ONE_MODEL)("%s is found beside %s and the like, and nothing else is kept", async (...paths) => {
    const commit = hub.publish("acme/toy", filesOf(paths));
    const [snapshot, path] = (await pull("acme/toy")).split(`${commit}/`);
    expect(path).toBe(paths[0]);
    const kept = readdirSync(snapshot + commit, { recursive: true }).filter((name) => name.includes("."));
    expect(kept).toEqual([paths[0]]);
  });

  test("its draft head comes with it, but not a whole model that is named like one", async () => {
    const head = readFileSync(await withMtpLayer(await generatedModel("qwen35moe"), { apart: true }));
    hub.publish("acme/toy", { ...A, "mtp-Toy-Q4_0.gguf": head, "mtp-Toy-Q8_0.gguf": MODEL });
    const path = await pull("acme/toy:q4_0");
    await pull("acme/toy:q8_0");
    expect(readdirSync(dirname(path)).sort()).toEqual(["Toy-Q4_0.gguf", "Toy-Q8_0.gguf", "mtp-Toy-Q4_0.gguf"]);
    expect(await draftHeadBeside(path)).toBe(join(dirname(path), "mtp-Toy-Q4_0.gguf"));
  });

  test("a model that is named like a side file is reached by its file's name", async () => {
    hub.publish("acme/toy", { "Toy-Q8_0.gguf": MODEL, "MTP/Toy-Q8_0.gguf": MODEL });
    expect(await pull("acme/toy:MTP/Toy-Q8_0.gguf")).toMatch(/MTP\/Toy-Q8_0\.gguf$/);
    expect(await resolveModel("acme/toy:q8_0")).not.toContain("MTP");
    expect(await resolveModel("acme/toy:Toy-Q8_0.gguf")).not.toContain("MTP");
  });

  test("a draft head that the catalog holds as the default gives way to the model", async () => {
    hub.publish("acme/toy", { "Toy-IQ3_S.gguf": MODEL, "dspark-Toy-Q8_0.gguf": MODEL });
    await pull("acme/toy:dspark-Toy-Q8_0.gguf");
    await recordModel({ ...(await listModels())[0], type: "q8_0", isDefault: true });
    expect(basename(await resolveModel("acme/toy"))).toBe("Toy-IQ3_S.gguf");
  });

  test("side files alone are refused as such, and in the cache do not stand in for the model", async () => {
    hub.publish("acme/heads", { "mtp-Toy-Q8_0.gguf": MODEL, "mmproj-F16.gguf": SIDE });
    await expect(pull("acme/heads")).rejects.toThrow(/acme\/heads holds no model, only side files such as mmproj-F16/);
    await pull("acme/heads:mtp-Toy-Q8_0.gguf");
    vi.stubEnv("HF_HUB_OFFLINE", "1");
    await expect(resolveModel("acme/heads")).rejects.toThrow(/not in the cache/);
  });
});

describe("in a folder", () => {
  test.each(ONE_MODEL)("%s is found beside %s and the like", async (...paths) => {
    const folder = folderWith(filesOf(paths));
    expect(relative(folder, await resolveModel(folder))).toBe(paths[0]);
  });

  test("a type picks among several models, and the hint lists only those", async () => {
    const folder = folderWith({ ...A, "UD/Toy-UD-Q2_K_XL.gguf": MODEL });
    await expect(resolveModel(folder)).rejects.toMatchObject({
      message: expect.stringContaining("holds several"),
      hint: "Name one: Toy-Q4_0.gguf, Toy-Q8_0.gguf.",
    });
    expect(await resolveModel(`${folder}:Q4_0`)).toBe(join(folder, "Toy-Q4_0.gguf"));
    expect(await resolveModel(folder, { type: "Q8_0" })).toBe(join(folder, "Toy-Q8_0.gguf"));
    expect(await resolveModel(`${folder}:UD-Q2_K_XL`)).toBe(join(folder, "UD/Toy-UD-Q2_K_XL.gguf"));
  });

  test("a model at the top wins over those below, and two below are ambiguous", async () => {
    const folder = folderWith({ "a/Toy.gguf": MODEL, "b/config.json": "{}", "b/model.safetensors": "" });
    await expect(resolveModel(folder)).rejects.toMatchObject({ hint: "Name one: a/Toy.gguf, b." });
    writeFileSync(join(folder, "Top.gguf"), MODEL);
    expect(await resolveModel(folder)).toBe(join(folder, "Top.gguf"));
  });

  test("a split model is found by its first part, past hidden folders and a loop of links", async () => {
    const parts = ["Q4/Toy-00001-of-00002.gguf", "Q4/Toy-00002-of-00002.gguf"];
    const folder = folderWith(Object.fromEntries([...parts, ".cache/Toy.gguf", "Q4/._Toy.gguf"].map((p) => [p, ""])));
    symlinkSync(folder, join(folder, "loop"));
    expect(await resolveModel(folder)).toBe(join(folder, parts[0]));
  });

  test("safetensors in a subfolder are imported from there, with the type", async () => {
    const folder = folderWith({
      "4bit/config.json": "{}",
      "4bit/model.safetensors": "",
      "mtp/config.json": "{}",
      "mtp/model.safetensors": "",
    });
    const path = realpathSync(join(folder, "4bit"));
    expect(await locateModel(`${folder}:q4_0`)).toEqual({ kind: "folder", path, quant: "q4_0" });
  });

  test("a repository's folder in the hub's cache leads to its model", async () => {
    hub.publish("acme/toy", filesOf(ONE_MODEL[4]));
    const path = await pull("acme/toy");
    expect(await resolveModel(join(process.env.HF_HOME, "hub/models--acme--toy"))).toBe(path);
  });

  test("a search stops at 10,000 files, unless the model lies at the top", async () => {
    const folder = folderWith({ "a/Toy.gguf": MODEL, "photos/0": "" });
    for (let n = 1; n <= 10_000; n++) linkSync(join(folder, "photos/0"), join(folder, `photos/${n}`));
    await expect(resolveModel(folder)).rejects.toThrow(/too many to search/);
    writeFileSync(join(folder, "Top.gguf"), MODEL);
    expect(await resolveModel(folder)).toBe(join(folder, "Top.gguf"));
  });

  test("side files alone are refused as such", async () => {
    await expect(resolveModel(folderWith({ "MTP/Toy.gguf": MODEL }))).rejects.toThrow(/only side files such as MTP/);
  });
});
