/** Rounds weights to float16. */
import { channelCount, type Filter } from "../../../passes/fold/filters.ts";
import { isOp } from "../../graph/op.ts";
import { fromHalves, toHalves } from "../../tensor/halves.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { Weight } from "../../tensor/weight.ts";
import { InputMeans, roundBalanced, summedAxisOf } from "../balance.ts";
import { filterOf } from "../weights.ts";
import { slotOf } from "./arithmetic.ts";
import type { FloatValue, Step } from "./flow.ts";

export const GREATEST_FLOAT16 = 65504;
export const LEAST_NORMAL_FLOAT16 = 2 ** -14;

const SUBNORMALS_PER_UNIT = 2 ** 24;

/** Veltkamp's factor, with which a double is cut to its leading 11 bits. */
const SPLITTER = 2 ** (53 - 11) + 1;

/** For a number that does not overflow. */
function nearestHalf(x: number): number {
  if (Math.abs(x) < LEAST_NORMAL_FLOAT16) return Math.round(x * SUBNORMALS_PER_UNIT) / SUBNORMALS_PER_UNIT;
  const scaled = x * SPLITTER;
  return Number.isFinite(x) ? scaled - (scaled - x) : x;
}

export const roundToNearest = (weight: Weight): Weight =>
  Weight.ofRecipe("float16", weight.shape, () => {
    const codes = toHalves((weight.tensor() as Tensor<"float32">).data, "float16");
    return new Tensor("float16", weight.shape, fromHalves(codes, "float16"));
  });

/** A weight that one product or convolution reads, with the means of what it is multiplied by. */
export class LayerWeight {
  readonly means: InputMeans;

  private constructor(
    private readonly filter: Filter,
    readonly input: FloatValue,
    readonly axis: number,
  ) {
    this.means = new InputMeans(channelCount(filter, "input"));
  }

  static of({ weight, writes }: Step): LayerWeight | undefined {
    const [read, ...others] = weight ? (writes[0]?.reads ?? []) : [];
    const site = read && others.length === 0 && slotOf(read) === 1 ? read.reader.site : undefined;
    const filter = site && !isOp(site.node.op, "ConvTranspose") ? filterOf(site) : undefined;
    const input = filter && read.reader.reads.find((other) => slotOf(other) === 0)?.value;
    return site && filter && input && new LayerWeight(filter, input, summedAxisOf(site));
  }

  rounded(): Weight {
    const { shape, size } = this.filter.weight;
    return Weight.ofRecipe("float16", shape, () => {
      const halves = new Float32Array(size);
      roundBalanced(this.filter, this.means, (wanted, at) => {
        halves[at] = nearestHalf(wanted);
        return halves[at];
      });
      return new Tensor("float16", shape, halves);
    });
  }
}
