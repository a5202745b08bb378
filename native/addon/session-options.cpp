#include "session-options.h"

#include "cache.h"
#include "routing.h"

namespace titan::addon {
namespace {

Extent readExtent(Field extent) { return {extent["file"], extent["offset"]}; }

std::optional<StoredMatrix> readMatrix(Field matrix) {
  if (!matrix.present()) return std::nullopt;
  return StoredMatrix{readPart(matrix), readExtent(matrix)};
}

ShardOptions readShards(Field layers, Field given) {
  ShardOptions shards{.cache = readCacheOptions(given["cache"], true),
                      .codec = given["wire"].as<std::string>() == "fast" ? Codec::Fast : Codec::Exact,
                      .nodeCount = given["nodeCount"],
                      .hedge = given["hedge"]};
  given["pollMs"].into(shards.pollMs);
  shards.cache.repack = given["repack"];
  shards.layers = layers.map([&](Field layer) {
    shards.extents[layer["index"]] = layer["parts"].map(readExtent);
    if (layer["hashes"].present()) addHashes(layer, shards.hashes);
    if (Field router = layer["router"]; router.present()) {
      shards.routers[layer["index"]] = {*readMatrix(router["weights"]), readMatrix(router["bias"]),
                                        readMatrix(router["selectionBias"])};
    }
    return readLayer(layer);
  });
  return shards;
}

StoredModel readStoredModel(Field given) {
  auto readRecord = [](Field record) {
    return StoredModel::Record{record["hash"], record["partBytes"].list<size_t>(), record["offsets"].list<size_t>()};
  };
  return {given["objectsDir"], given["header"].bytes<uint8_t>(), given["fileBytes"], given["records"].map(readRecord)};
}

ggml_type readCacheType(Field given) {
  const std::string name = given.present() ? given.as<std::string>() : "f16";
  for (ggml_type type : {GGML_TYPE_F16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0}) {
    if (name == ggml_type_name(type)) return type;
  }
  throw Error("invalid_input", "there is no cache type \"", name, "\"");
}

}  // namespace

ModelOptions readModelOptions(Field given) {
  using Weights = ModelOptions::Weights;
  ModelOptions options{given["paths"].list<std::string>(),
                       given["backend"],
                       given["stock"].as<bool>() ? Weights::Stock : Weights::Locked,
                       given["repack"],
                       {}};
  for (Field layer : given["shardedLayers"].map([](Field item) { return item; })) {
    uint32_t part = 0;
    for (const std::string& name : layer["parts"].map([](Field item) { return item["name"].as<std::string>(); })) {
      options.absentTensors[name] = {layer["index"], part++};
    }
  }
  if (Field stage = given["stage"]; stage.present())
    options.stage = {stage["first"], stage["end"], stage["storedBlocks"], stage["last"]};
  given["draftLayers"].into(options.draftLayers);
  if (given["stored"].present()) options.stored = std::make_shared<StoredModel>(readStoredModel(given["stored"]));
  return options;
}

ContextOptions readContextOptions(Field given) {
  ContextOptions options{given["contextTokens"], given["chunkTokens"], given["sequences"], given["maxOutputs"],
                         given["threads"]};
  given["checkpoints"].into(options.checkpoints), given["snapshots"].into(options.snapshots);
  given["keepsRows"].into(options.keepsRows);
  if (Field blocks = given["keptInputs"]; blocks.present()) options.keptInputs = blocks.list<uint32_t>();
  options.cacheType = readCacheType(given["cacheType"]);
  if (Field loan = given["loan"]; loan.present()) options.loan = {loan["fromTokens"], loan["bytesPerToken"]};
  return options;
}

SessionOptions readSessionOptions(Field given) {
  SessionOptions options{
      readModelOptions(given), readContextOptions(given["context"]), given["spin"], given["cache"]["pageCache"], {}};
  if (!options.model.absentTensors.empty()) options.shards = readShards(given["shardedLayers"], given);
  if (given["draftFile"].present()) options.draftFile = readModelOptions(given["draftFile"]);
  if (options.shards) options.routing = readRoutingOptions(given["routing"]);
  return options;
}

}  // namespace titan::addon
