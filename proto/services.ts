import { join } from "node:path";
import { loadPackageDefinition } from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import { packageRoot } from "../core/paths.js";
import type { ProtoGrpcType as BenchProto } from "./generated/bench.js";
import type { ProtoGrpcType as NodeProto } from "./generated/node.js";
import type { ProtoGrpcType as PeerProto } from "./generated/peer.js";

// The options must match those of `npm run build:proto`, which generates the types.
const definition = loadSync(["titan/v1/bench.proto", "titan/v1/node.proto", "titan/v1/peer.proto"], {
  includeDirs: [join(packageRoot, "proto")],
  longs: Number,
  enums: String,
  defaults: true,
  oneofs: true,
});

/** Each is a client's constructor, and its `service` is what a server implements. */
export const { BenchService, ExpertService, NodeService, PeerService, StoreService } = (
  loadPackageDefinition(definition) as unknown as BenchProto & NodeProto & PeerProto
).titan.v1;

export type { BenchServiceHandlers } from "./generated/titan/v1/BenchService.js";
export type { ExpertServiceClient, ExpertServiceHandlers } from "./generated/titan/v1/ExpertService.js";
export type { HandshakeResponse__Output as Hello } from "./generated/titan/v1/HandshakeResponse.js";
export type { NodeServiceClient, NodeServiceHandlers } from "./generated/titan/v1/NodeService.js";
export type { PeerServiceClient, PeerServiceHandlers } from "./generated/titan/v1/PeerService.js";
export type { StatisticsResponse__Output as WorkerStatistics } from "./generated/titan/v1/StatisticsResponse.js";
export type { StoreServiceClient, StoreServiceHandlers } from "./generated/titan/v1/StoreService.js";
