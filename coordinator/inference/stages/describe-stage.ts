import { sum } from "../../../core/statistics.js";
import { ModelReader } from "../../../models/hashes/model-reader.js";
import { hashPieces } from "../../../models/hashes/piece-hashes.js";
import { tensorPieces } from "../../../models/hashes/pieces.js";
import { layersIn, type Matrix } from "../../../models/layout.js";
import type { BlockRange, ModelOutline } from "../../../models/outline.js";
import type { RouterMatrix } from "../../../proto/generated/titan/v1/RouterMatrix.js";
import type { Stage } from "../../../proto/generated/titan/v1/Stage.js";
import { kvPartOf, withKvCache, workerKvBytes } from "../../placement/kv-cache.js";
import type { LoadPlan } from "../load-plan.js";

/** What a worker needs, beside the experts' hashes, to load a stage from its store. */
export async function describeStage(
  { layout, options, engineContext }: LoadPlan,
  outline: ModelOutline,
  { first, end }: BlockRange,
  signal?: AbortSignal,
): Promise<Stage & { fixedBytes: number }> {
  const { header, fileBytes, tensors: placed } = outline.stageHeader({ first, end }, engineContext.chunkTokens);
  const offsetOf = new Map(placed.map(({ name, offset }) => [name, offset]));
  const tensors = outline.denseTensors({ first, end });
  const pieces = await ModelReader.with(layout, (reader) =>
    hashPieces(reader, tensors.flatMap(tensorPieces), { signal }),
  );
  const hashAt = new Map(pieces.map(({ spans: [span], hash }) => [`${span?.file}:${span?.offset}`, hash]));
  const dense = tensors.flatMap((tensor) =>
    tensorPieces(tensor).flatMap(({ spans }) =>
      spans.map(({ file, offset, bytes }) => ({
        hash: hashAt.get(`${file}:${offset}`) as string,
        bytes,
        offset: (offsetOf.get(tensor.name) ?? 0) + offset - tensor.offset,
      })),
    ),
  );
  const record = (matrix: Matrix | undefined): RouterMatrix | null => {
    const tensor = tensors.find(({ file, offset }) => file === matrix?.file && offset === matrix.offset);
    if (!matrix || !tensor || tensorPieces(tensor).length > 1) return null;
    return { ...matrix, hash: hashAt.get(`${matrix.file}:${matrix.offset}`) as string };
  };
  const kvBytes = workerKvBytes(
    withKvCache(layout, options),
    engineContext.contextTokens,
    kvPartOf(layout, { first, end }),
  );
  const layers = layersIn(layout, { first, end });
  return {
    first,
    end,
    storedBlocks: outline.storedBlocks,
    header,
    fileBytes,
    dense,
    experts: layers.map(({ parts }) => ({
      partBytes: parts.map(({ bytes }) => bytes),
      offsets: parts.map(({ name }) => offsetOf.get(name) ?? 0),
    })),
    routers: layers.map(({ index, router }) => ({
      layer: index,
      weights: record(router?.weights),
      bias: record(router?.bias),
      selectionBias: record(router?.selectionBias),
    })),
    context: engineContext,
    fixedBytes: Math.ceil(sum(dense.map(({ bytes }) => bytes)) + kvBytes),
    repack: options.wire !== "exact",
    lookahead: options.predictor !== "none",
  };
}
