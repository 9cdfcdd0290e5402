/** The weights in bytes. Layers that read one weight with the same channels share one table. */
import { channelCount, type Filter } from "../../../passes/fold/filters.ts";
import { present } from "../../errors.ts";
import type { Node } from "../../graph/node.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { Weight } from "../../tensor/weight.ts";
import { InputMeans, roundBalanced } from "../balance.ts";
import { LEAST_SCALE, largestPairPerChannel, largestPerChannel, outputAxisOf, scalesFor } from "../weights.ts";
import type { Operand, Use } from "./uses.ts";

/** In a table with shorter rows, a scale for each would add a tenth to its size, so each column has one instead. */
const MIN_ROW = 40;

const LIMIT = 127;

/** What two neighbours along the sum may add up to, if no kernel is to saturate: see `largestPairPerChannel`. */
const PAIR_LIMIT = 128;

export class Table {
  /** Undefined if the weight has an infinity, or is too small throughout for any scale. */
  readonly scales?: Float32Array;
  /** Of what the weight is multiplied by. */
  readonly means: InputMeans;

  constructor(
    readonly matrix: Filter,
    /** Whether an integer kernel multiplies by it. */
    private readonly isMultiplied: boolean,
  ) {
    const largest = isMultiplied
      ? largestPairPerChannel(matrix)
      : largestPerChannel(matrix.weight, outputAxisOf(matrix));
    const scales = scalesFor(largest);
    const vanishes = scales.every((scale) => scale === LEAST_SCALE) && largest.some((size) => size > 0);
    this.scales = scales.every(Number.isFinite) && !vanishes ? scales : undefined;
    this.means = new InputMeans(channelCount(matrix, "input"));
  }

  get savedBytes(): number {
    return Math.max(3 * this.matrix.weight.size - present(this.scales).byteLength, 0);
  }

  bytes(): Weight {
    const { matrix, isMultiplied } = this;
    const { shape, size } = matrix.weight;
    const scales = present(this.scales);
    const terms = size / scales.length;
    const termStride = matrix.rows === "input" ? scales.length : 1;
    return Weight.ofRecipe("int8", shape, () => {
      const bytes = new Int8Array(size);
      roundBalanced(matrix, this.means, (wanted, at, channel, term) => {
        const neighbour = term ^ 1;
        // A byte that is not yet rounded is 0.
        const other = isMultiplied && neighbour < terms ? bytes[at + (neighbour - term) * termStride] : 0;
        const nearest = Math.round(wanted / scales[channel]);
        bytes[at] = Math.max(-LIMIT, -PAIR_LIMIT - other, Math.min(LIMIT, PAIR_LIMIT - other, nearest));
        return bytes[at] * scales[channel];
      });
      return new Tensor("int8", shape, bytes);
    });
  }
}

const multiplies = ({ kind }: Use) => kind === "product" || kind === "lstm";

export function tablesOf(uses: readonly Use[]): Map<Operand, Table> {
  const groups = new Map<Node, Map<string, { use: Use; operand: Operand }[]>>();
  for (const use of uses) {
    for (const operand of use.operands) {
      const { source, matrix } = operand;
      const byChannels = groups.get(source.node) ?? new Map();
      const key = `${matrix.rows} ${matrix.groups} ${matrix.weight.shape}`;
      byChannels.get(key)?.push({ use, operand }) ?? byChannels.set(key, [{ use, operand }]);
      groups.set(source.node, byChannels);
    }
  }
  const tables = new Map<Operand, Table>();
  for (const group of [...groups.values()].flatMap((byChannels) => [...byChannels.values()])) {
    const { matrix } = group[0].operand;
    const hasShortRows = matrix.weight.shape[1] < MIN_ROW && group.every(({ use }) => use.kind === "lookup");
    const table = new Table(
      hasShortRows ? { ...matrix, rows: "input" } : matrix,
      group.some(({ use }) => multiplies(use)),
    );
    for (const { operand } of group) tables.set(operand, table);
  }
  return tables;
}
