import { host } from "#host";
import { AnalysableModel } from "../analysis/index.ts";
import { Fact } from "../graph/fact.ts";
import { makeOp, NEWEST_OPSET } from "../ops/spell.ts";
import { compile } from "../runtime/compile.ts";
import type { CompileOptions } from "../runtime/options.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { EngineName } from "./subject.ts";

/** Throws if the engine can run nothing here, as without a C compiler. That is no verdict on a model. */
export async function requireEngine({
  engine,
  threads,
}: Pick<CompileOptions, "threads"> & { engine?: EngineName }): Promise<void> {
  if (engine === "onnxruntime") return (await host.processes.startOnnxruntime()).end();
  const model = new AnalysableModel({ opsets: [["", NEWEST_OPSET]] });
  const x = model.addInput("x", Fact.tensor("float32", [1]));
  model.addOutput("y", model.addNode("neg", makeOp("Neg", {}, NEWEST_OPSET), [x]).output());
  const session = await compile(model, { engine, threads });
  await session.run({ x: Tensor.zeros([1]) }).finally(() => session.release());
}
