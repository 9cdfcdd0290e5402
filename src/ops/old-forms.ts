/** Ops that meant something else before opset 7. Each is a composition of today's ops. */
import * as D from "../dims/index.ts";
import { quote } from "../errors.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Op } from "../graph/op.ts";
import { type DType, isDType } from "../tensor/dtype.ts";
import { range } from "../tensor/shape.ts";
import type { OpContext } from "./context.ts";
import type { Composer, Definition } from "./definition.ts";
import { castTo, withTrailingAxes } from "./elementwise/operands.ts";

export interface OldForm extends Definition {
  applies(op: Pick<Op, "version" | "attributes">): boolean;
}

/** Lays input 1 along the axes of input 0 from `axis` on. One value lies along any. */
function alongAxes(op: OpContext, graph: Composer, b: OutletId, axis: number): OutletId {
  const [shape, own] = [op.shape(0), op.shape(1)];
  if (D.product(own) === 1) return graph.op("Reshape", [b, []]);
  const trailing = shape.length - op.axis(axis, shape.length) - own.length;
  if (trailing < 0) op.fail(`${D.formatShape(own)} does not fit in ${D.formatShape(shape)} from axis ${axis} on`);
  op.broadcastTo([...own, ...range(trailing).map(() => 1)], shape);
  return withTrailingAxes(graph, b, own.length, trailing);
}

const broadcastingFromAxis = (type: string): OldForm => ({
  type,
  applies: ({ version, attributes }) => version < 7 && attributes.has("axis"),
  compose: (op, graph, a, b) => [
    graph.op(type, [a, op.flag("broadcast") ? alongAxes(op, graph, b, op.int("axis")) : b]),
  ],
});

const TYPE_NAMES = new Map([
  ["float", "float32"],
  ["double", "float64"],
]);

function namedType(op: OpContext): DType {
  const written = op.string("to");
  const name = TYPE_NAMES.get(written.toLowerCase()) ?? written.toLowerCase();
  const isAllowed = isDType(name) && op.applied.signature.outputs[0].types.has(name);
  return isAllowed ? name : op.fail(`to is ${quote(written)}, which is no element type of opset ${op.version}`);
}

export const OLD_FORMS: readonly OldForm[] = [
  ...["Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater"].map(broadcastingFromAxis),
  {
    type: "PRelu",
    applies: ({ version }) => version < 7,
    compose(op, graph, x, slope) {
      const isPerChannel = op.rank(1) === 1 && op.rank(0) > 2;
      return [graph.op("PRelu", [x, isPerChannel ? alongAxes(op, graph, slope, 1) : slope])];
    },
  },
  {
    type: "Cast",
    applies: ({ version }) => version < 6,
    dtypes: (op) => [namedType(op)],
    compose: (op, graph, x) => [castTo(graph, x, namedType(op))],
  },
  {
    type: "Tile",
    applies: ({ version }) => version < 6,
    compose(op, graph, x) {
      const [tiles, axis] = [op.int("tiles"), op.int("axis")];
      if (![tiles, axis].every(Number.isInteger)) op.fail(`tiles and axis must be whole, not ${tiles} and ${axis}`);
      return [
        graph.op("Tile", [
          x,
          op
            .shape(0)
            .map(() => 1)
            .with(op.axis(axis, op.rank(0)), tiles),
        ]),
      ];
    },
  },
];
