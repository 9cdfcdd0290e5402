/** The colour and the badge of each box, for each way of colouring, with what the legend says of them. */
import { formatCount, plural } from "../../report/text.ts";
import type { KernelData, NodeData, NodeId } from "../protocol.ts";
import type { Asked } from "./answers.ts";
import { bytesOf, flopsOf } from "./costs.ts";
import { type Box, opsIn } from "./graph/box.ts";
import { FAMILIES, familyOf } from "./graph/families.ts";
import { append, isCall } from "./graph/model-index.ts";
import type { Outline } from "./graph/outline.ts";
import { type Amount, formatAmount, formatTime } from "./sizes.ts";
import type { State } from "./state.ts";

export interface Paint {
  readonly colour?: string;
  /** How much of the colour goes into the box's face, as a CSS percentage. */
  readonly strength?: string;
  readonly badge?: string;
}

export interface Legend {
  readonly swatches?: readonly (readonly [colour: string, label: string])[];
  /** The text at the hot end of a scale. */
  readonly hottest?: string;
  readonly note?: string;
  readonly isWaiting?: boolean;
}

export interface Colouring {
  paint(box: Box): Paint | undefined;
  readonly legend: Legend;
}

export const colourNamed = (name: string) => `var(--${name})`;

const KERNEL_COLOURS = ["blue", "orange", "green", "violet", "yellow", "teal", "pink"].map(colourNamed);

const STATUS_COLOURS = { removed: colourNamed("red"), added: colourNamed("green"), changed: colourNamed("yellow") };
type Status = keyof typeof STATUS_COLOURS;

/** `shown` are the closed boxes in the drawing. A scale runs up to the largest of them. */
export function colouringOf(state: State, outline: Outline, shown: readonly Box[]): Colouring {
  const { answers, sizes, side, timedAt = sizes } = state;
  const at = (description: string) => (description ? ` at ${description}` : "");
  switch (state.colourBy) {
    case "family":
      return byFamily(shown);
    case "flops":
      return byHeat(
        shown,
        (box) => flopsOf(box, sizes),
        (amount) => formatAmount(amount, "FLOP"),
        `Arithmetic${at(sizes.description)}`,
      );
    case "memory":
      return byHeat(
        shown,
        (box) => bytesOf(box, outline.index, sizes),
        (amount) => formatAmount(amount, "B"),
        `Outputs and weights${at(sizes.description)}`,
      );
    case "time":
      return once(answers.get("timing", { sizes: timedAt.values }), "Compiling and measuring…", (timing) => {
        const kernelsIn = kernelFinder(timing.kernels);
        const time = (box: Box) => ({
          value: kernelsIn(box).reduce((sum, { milliseconds }) => sum + milliseconds, 0),
          isLowerBound: false,
        });
        const note = `A run takes ${formatTime(timing.milliseconds)} on the ${timing.engine} engine${at(timedAt.description)}. Fused nodes each show their kernel's time.`;
        return byHeat(shown, time, ({ value }) => formatTime(value), note);
      });
    case "kernel":
      return once(answers.get("kernels", {}), "Finding the kernels…", (kernels) => byKernel(kernels, outline));
    case "optimize":
      return once(answers.get("optimized", {}), "Optimising…", ({ removed, added }) => {
        const status = side === "first" ? "removed" : "added";
        const marks = (side === "first" ? removed : added).map(
          ({ node, rule }): Mark => ({ node, status, badge: rule }),
        );
        return byStatus(marks, outline, [[status, `${status === "removed" ? "Removed" : "Made"} by optimize`]], false);
      });
    case "diff":
      return once(answers.get("diff", {}), "Comparing…", ({ nodes }) => {
        const marks = nodes.flatMap(({ status, before, after }): Mark[] => {
          const node = side === "first" ? before : after;
          return node === undefined ? [] : [{ node, status, badge: status }];
        });
        const own = side === "first" ? "removed" : "added";
        return byStatus(
          marks,
          outline,
          [
            [own, `Only in the ${side} model`],
            ["changed", "Changed"],
          ],
          true,
        );
      });
  }
}

function once<T>({ value, error }: Asked<T>, waiting: string, colouring: (value: T) => Colouring): Colouring {
  if (value !== undefined) return colouring(value);
  return { paint: () => undefined, legend: { note: error ?? waiting, isWaiting: error === undefined } };
}

/** A group takes the colour of its most telling op. */
function byFamily(shown: readonly Box[]): Colouring {
  function familyIn(box: Box) {
    const present = new Set((box.kind === "op" && box.node ? [box.node] : opsIn(box)).map(familyOf));
    return FAMILIES.find((family) => present.has(family));
  }
  const used = new Set(shown.map(familyIn));
  return {
    paint(box) {
      const family = familyIn(box);
      return family && { colour: colourNamed(family.colour), strength: box.node ? undefined : "9%" };
    },
    legend: {
      swatches: FAMILIES.filter((family) => used.has(family)).map(({ colour, label }) => [colourNamed(colour), label]),
    },
  };
}

function byHeat(
  shown: readonly Box[],
  amountOf: (box: Box) => Amount,
  format: (amount: Amount) => string,
  note: string,
): Colouring {
  const hottest = shown.reduce((most, box) => Math.max(most, amountOf(box).value), 0);
  return {
    paint(box) {
      const amount = amountOf(box);
      if (amount.value === 0) return amount.isLowerBound ? { badge: "unknown" } : undefined;
      // The root keeps the many small costs apart from those that are nothing.
      const heat = Math.sqrt(Math.min(amount.value / hottest, 1));
      return {
        colour: `color-mix(in oklab, var(--red) ${Math.round(100 * heat)}%, var(--yellow))`,
        strength: `${Math.round(6 + 46 * heat)}%`,
        badge: format(amount),
      };
    },
    legend: { hottest: format({ value: hottest, isLowerBound: false }), note },
  };
}

/** Gives a function that finds the kernels which run a box's ops. */
function kernelFinder<K extends KernelData>(kernels: readonly K[]): (box: Box) => K[] {
  const byNode = new Map<NodeId, K[]>();
  for (const kernel of kernels) for (const node of kernel.nodes) append(byNode, node, kernel);
  return (box) => [...new Set(opsIn(box).flatMap(({ id }) => byNode.get(id) ?? []))];
}

function byKernel(kernels: readonly KernelData[], { index }: Outline): Colouring {
  const kernelsIn = kernelFinder(kernels);
  const numbers = new Map(kernels.map((kernel, place) => [kernel, place + 1]));
  const fused = kernels.filter(({ nodes }) => nodes.length > 1);
  const colours = new Map(fused.map((kernel, place) => [kernel, KERNEL_COLOURS[place % KERNEL_COLOURS.length]]));
  const alone = colourNamed("grey");
  const calls = [...index.nodes.values()].some(isCall) ? " Those inside a function are credited to its call." : "";
  return {
    paint(box) {
      const own = kernelsIn(box);
      if (own.length === 0) return undefined;
      if (own.length > 1) return { badge: plural(own.length, "kernel") };
      return { colour: colours.get(own[0]) ?? alone, strength: "26%", badge: `${own[0].kind} #${numbers.get(own[0])}` };
    },
    legend: {
      swatches: [
        [KERNEL_COLOURS[0], "Fused with those of the same number"],
        [alone, "A kernel of its own"],
      ],
      note: `${plural(kernels.length, "kernel")}.${calls} ${calls ? "Any other" : "An"} op without a number costs nothing in a run.`,
    },
  };
}

interface Mark {
  readonly node: NodeId;
  readonly status: Status;
  readonly badge: string;
}

/** With `countsWeights`, an op has changed if a weight that it reads is marked. */
function byStatus(
  marks: readonly Mark[],
  { index }: Outline,
  labels: readonly (readonly [Status, string])[],
  countsWeights: boolean,
): Colouring {
  const byNode = new Map(marks.map((mark) => [mark.node, mark]));
  function markOf(node: NodeData): Mark | undefined {
    const isMarked = (tensor: NodeData["inputs"][number]) => tensor && byNode.has(index.weight(tensor)?.id ?? "");
    const weightChanged = countsWeights && node.inputs.some(isMarked);
    return (
      byNode.get(node.id) ?? (weightChanged ? { node: node.id, status: "changed", badge: "weight changed" } : undefined)
    );
  }
  return {
    paint(box) {
      const own = box.node && markOf(box.node);
      if (own) return { colour: STATUS_COLOURS[own.status], strength: "24%", badge: own.badge };
      const inside = opsIn(box).flatMap((node) => markOf(node) ?? []);
      if (inside.length === 0) return undefined;
      const isMixed = inside.some((mark) => mark.status !== inside[0].status);
      const status = isMixed ? "changed" : inside[0].status;
      return {
        colour: STATUS_COLOURS[status],
        strength: "9%",
        badge: `${formatCount(inside.length)} ${isMixed ? "differ" : status}`,
      };
    },
    legend: { swatches: labels.map(([status, label]) => [STATUS_COLOURS[status], label]) },
  };
}
