/** onnxruntime as one side of a comparison. */
import { host } from "#host";
import { quote, TgcError, UnsupportedError } from "../errors.ts";
import { save } from "../formats/save.ts";
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import { inputOp, storedValue } from "../graph/op.ts";
import type { OnnxruntimeProcess, RawTensor } from "../host/processes.ts";
import { tensorFromBytes, tensorToBytes } from "../tensor/bytes.ts";
import type { DType } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { FeedMap } from "./inputs.ts";

/** Whether onnxruntime-node can take and give such a value, as far as the fact tells. */
export const fitsOnnxruntime = ({ kind = "tensor", dtype = "float32" }: Fact): boolean =>
  kind === "tensor" && /^(float(16|32|64)|u?int(8|16|32|64)|bool|string)$/.test(dtype);

/** A limit of the package is no verdict on the model, which must be analysed. */
export function requireFittingPorts(model: Model): void {
  const port = [...model.inputs, ...model.outputs].find(({ outlet }) => !fitsOnnxruntime(model.fact(outlet)));
  if (!port) return;
  throw new UnsupportedError(
    `onnxruntime-node cannot take or give ${quote(port.name)}, which is ${Fact.format(model.fact(port.outlet))}: choose other ends with --inputs or --outputs`,
  );
}

const toRaw = (tensor: Tensor): RawTensor => ({
  type: tensor.dtype,
  dims: tensor.shape,
  data: tensor.dtype === "string" ? (tensor.data as string[]) : tensorToBytes(tensor),
});

const fromRaw = ({ type, dims, data }: RawTensor): Tensor =>
  data instanceof Uint8Array ? tensorFromBytes(type as DType, dims, data) : Tensor.from(data, dims, "string");

export class OnnxruntimeSession {
  private child?: OnnxruntimeProcess;
  /** The inputs whose defaults the loaded model lacks, as text. */
  private overridden?: string;
  private refusal?: TgcError;

  constructor(private readonly model: Model) {}

  async run(feeds: FeedMap): Promise<Tensor[]> {
    const child = await this.loadedFor(feeds);
    const results = await child.run(new Map([...feeds].map(([name, value]) => [name, toRaw(value as Tensor)])));
    return this.model.outputs.map(({ name }) => {
      const result = results.get(name);
      if (!result) throw new TgcError(`onnxruntime gave no output ${quote(name)}`);
      return fromRaw(result);
    });
  }

  /** onnxruntime-node ignores a feed for an input that has a default, so such an input loses its default. */
  private async loadedFor(feeds: FeedMap): Promise<OnnxruntimeProcess> {
    if (this.refusal) throw this.refusal;
    const overriddenIn = (model: Model) =>
      model.inputs.flatMap(({ name, outlet }) => {
        const node = model.node(outlet.node);
        return feeds.has(name) && storedValue(node.op) ? [node] : [];
      });
    const overridden = overriddenIn(this.model).join();
    if (this.child?.hasEnded === false && overridden === this.overridden) return this.child;
    this.release();
    const model = this.model.clone();
    for (const node of overriddenIn(model)) node.op = inputOp();
    const child = await host.processes.startOnnxruntime();
    Object.assign(this, { child, overridden });
    await host.processes.inScratchFolder(async (folder) => {
      const path = host.join(folder, "model.onnx");
      await save(model, path);
      await child.load(path).catch((error: TgcError) => {
        this.refusal = error;
        throw error;
      });
    });
    return child;
  }

  release(): void {
    this.child?.end();
    this.child = undefined;
  }
}
