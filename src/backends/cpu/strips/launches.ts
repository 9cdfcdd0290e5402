/** Generates the launches of convolutions that run in strips. */
import * as D from "../../../dims/index.ts";
import { channelsLastOrder, newView, type PlanBuffer, type View } from "../../../plan/buffers.ts";
import { range } from "../../../tensor/shape.ts";
import type { Argument, Launch } from "../contract.ts";
import {
  allStripsOf,
  type Chain,
  type ConvCall,
  heightsOf,
  isPointwise,
  type Phases,
  PLACES,
  ROW_AXIS,
  rowsOf,
  type Strip,
} from "./rows.ts";

const CHANNELS_LAST = channelsLastOrder(4);

/** A convolution's launches, for one strip. A temporary buffer whose size depends on the strip is replaced. */
function placed<L extends Launch>(launches: readonly L[], symbols: Strip<D.Dim>, strip: Strip<number>): L[] {
  const values = new Map(PLACES.map((place) => [D.asSymbol(symbols[place])?.key, strip[place]]));
  const sized = (dim: D.Dim) => D.substitute(dim, ({ key }) => values.get(key));
  const buffers = new Map<PlanBuffer, PlanBuffer>();
  function placedArgument(arg: Argument): Argument {
    if (arg.kind === "size") return { ...arg, value: sized(arg.value) };
    const bytes = sized(arg.buffer.bytes);
    const buffer =
      buffers.get(arg.buffer) ?? (D.equals(bytes, arg.buffer.bytes) ? arg.buffer : { ...arg.buffer, bytes });
    buffers.set(arg.buffer, buffer);
    return { ...arg, buffer, byteOffset: sized(arg.byteOffset) };
  }
  return launches.map((launch) => ({
    ...launch,
    args: launch.args.map(placedArgument),
    tasks: sized(launch.tasks),
    scratchBytes: sized(launch.scratchBytes),
    flops: sized(launch.flops),
  }));
}

/** The launches of each strip. Each convolution is generated once, for a strip whose place is symbolic. */
function launchesByStrip<L extends Launch>(chain: Chain, launchesOf: (conv: ConvCall) => L[]): L[][] {
  const { convs, keeps, height } = chain;
  const symbols = Object.fromEntries(PLACES.map((place) => [place, D.fresh("unknown") as D.Dim])) as Strip<D.Dim>;
  const heights = heightsOf(convs, height);
  // For each image between two convolutions, the buffer of one strip, unless the whole image is kept.
  const between = convs.slice(0, -1).map(({ output }, i) => {
    if (keeps[i]) return undefined;
    const allocation = { role: "temporary", storage: output.buffer.storage, order: CHANNELS_LAST } as const;
    return newView(output.dtype, output.shape.with(ROW_AXIS, heights[i]), allocation);
  });
  const generic = convs.map((conv, i) => {
    const { epilogue } = conv;
    // A 1 by 1 convolution that is seen to need no padding reads its input where it lies.
    const keepsRows = isPointwise(conv) && rowsOf(conv.input) === rowsOf(conv.output);
    const { firstOutput, outputs } = symbols;
    const inputs = keepsRows ? outputs : symbols.inputs;
    const ofOutput = (view: View) => D.sliceLayout(view, ROW_AXIS, firstOutput, outputs);
    return launchesOf({
      ...conv,
      input: D.sliceLayout(between[i - 1] ?? conv.input, ROW_AXIS, between[i - 1] ? 0 : symbols.firstInput, inputs),
      output: between[i] ? D.sliceLayout(between[i], ROW_AXIS, 0, outputs) : ofOutput(conv.output),
      padsBefore: keepsRows ? conv.padsBefore : conv.padsBefore.with(0, symbols.pad),
      epilogue: epilogue && { ...epilogue, inputs: epilogue.inputs.map(ofOutput) },
    });
  });
  return allStripsOf(chain).map((strips) => strips.flatMap((strip, i) => placed(generic[i], symbols, strip)));
}

export function launchesInStrips<L extends Launch>(group: Chain | Phases, launchesOf: (conv: ConvCall) => L[]): L[] {
  if (group.kind === "chain") return launchesByStrip(group, launchesOf).flat();
  const { height } = group;
  const phases = group.convs.map((conv) =>
    launchesByStrip({ kind: "chain", convs: [conv], keeps: [], height }, launchesOf),
  );
  const count = Math.max(...phases.map(({ length }) => length));
  return range(count).flatMap((strip) => phases.flatMap((strips) => strips[strip] ?? []));
}
