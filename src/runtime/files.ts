/** Which files a session may have to read, for a branch or a variant that is compiled late. */
import type { FileProperties } from "../formats/onnx/notes.ts";
import type { Model } from "../graph/model.ts";
import { allGraphs, storedValue } from "../graph/op.ts";
import type { FileRanges } from "../host/host.ts";

/** The model's own data files, which folded weights are computed from, and those of weights that came from elsewhere. */
export function dataFilesOf(model: Model): FileRanges[] {
  const { origin }: FileProperties = model.properties;
  const nodes = allGraphs(model).flatMap((graph) => graph.nodes);
  return [
    ...(origin?.openFiles.values() ?? []),
    ...nodes.flatMap(({ op }) => storedValue(op)?.weight.place?.file ?? []),
  ];
}
