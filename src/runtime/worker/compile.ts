/** `compile` with the option `worker`. */
import type { ModelSource } from "../../formats/load.ts";
import { Fact } from "../../graph/fact.ts";
import { type Model, requireModel } from "../../graph/model.ts";
import { graphsOf } from "../../graph/op.ts";
import type { CompileOptions } from "../options.ts";
import type { Session } from "../session.ts";
import { packData } from "./data.ts";
import { openInWorker, pathForWorker, type WorkerOptions } from "./open.ts";

/** The worker analyses the model again, and an inferred fact may hold a constant that is costly to compute. */
function withoutInferredFacts(source: Model): Model {
  const model = source.clone();
  for (const { outputs } of graphsOf(model).flatMap(({ nodes }) => nodes)) {
    for (const outlet of outputs) outlet.fact = outlet.given ?? Fact.unknown;
  }
  return model;
}

export async function compileInWorker(
  source: Model | ModelSource,
  worker: NonNullable<WorkerOptions["worker"]>,
  options: CompileOptions,
): Promise<Session> {
  const entry = "compile a file";
  if (typeof source === "string" || source instanceof URL) {
    return openInWorker(worker, { entry, source: pathForWorker(source), options }, []);
  }
  if (source instanceof Blob) return openInWorker(worker, { entry, source, options }, []);
  if (ArrayBuffer.isView(source) || source instanceof ArrayBuffer) {
    const { buffer, byteOffset, byteLength } = ArrayBuffer.isView(source) ? source : new Uint8Array(source);
    const copy = new Uint8Array(buffer, byteOffset, byteLength).slice();
    return openInWorker(worker, { entry, source: copy, options }, [copy.buffer]);
  }
  const { posted, transfer, confirmFiles } = await packData(withoutInferredFacts(requireModel(source)), {
    byPath: true,
  });
  const session = await openInWorker(worker, { entry: "compile", model: posted, options }, transfer);
  try {
    await confirmFiles();
    return session;
  } catch (error) {
    session.release();
    throw error;
  }
}
