/** All that `tgc analyse` says of a model, which may have faults. */
import { openings } from "../analysis/open.ts";
import { type InputRequirement, inputRequirements } from "../analysis/requirements.ts";
import { printable, quote } from "../errors.ts";
import type { Model } from "../graph/model.ts";
import { graphsOf, isStructural } from "../graph/op.ts";
import type { Diagnosis } from "../tasks/diagnose.ts";
import { costData, formatCost } from "./cost.ts";
import { diagramOf, neighbourhood } from "./diagram.ts";
import { factsByName, formatFacts } from "./facts.ts";
import { formatOpenings, openingData } from "./open.ts";
import { formatSummary, summarise, summaryData } from "./summary.ts";
import { type Style, type TableCell, table } from "./text.ts";

export interface AnalysisChoices {
  /** Lists each node with its tensors. */
  readonly facts?: boolean;
  /** Narrows that list to the nodes near this node or tensor. */
  readonly around?: string;
  /** Lists the tensors whose type or shape is open. */
  readonly unknown?: boolean;
}

/** The model, with each faulty node marked as one that cannot run. Costs then leave it out, and pictures show it in red. */
export function withFaultsMarked({ model, faultyNodes }: Diagnosis): Model {
  if (faultyNodes.size === 0) return model;
  const copy = model.clone();
  const originals = model.nodes;
  for (const [index, node] of copy.nodes.entries()) {
    if (faultyNodes.has(originals[index])) node.unsupported = "the node is faulty";
  }
  return copy;
}

function formatRequirements(requirements: readonly InputRequirement[], style: Style): string {
  const rows = requirements.map(({ text, node, op }): TableCell[] => [
    text,
    [`node ${quote(node)} (${printable(op)})`, style.dim],
  ]);
  return [style.bold("Requirements"), ...table(rows).map((row) => `  ${row}`)].join("\n");
}

export function analysisReport(
  diagnosis: Diagnosis,
  { facts, around, unknown }: AnalysisChoices,
): { data(): object; format(style: Style): string } {
  const { model, faults } = diagnosis;
  const marked = withFaultsMarked(diagnosis);
  const summary = summarise(model);
  const requirements = inputRequirements(marked);
  // A stand-in hides what it stands for, which may be most of the weights.
  const hasStandIns = graphsOf(model).some(({ nodes }) => nodes.some(({ op }) => isStructural(op, "Fault")));
  const cost = hasStandIns ? undefined : costData(marked);
  const open = unknown ? openings(marked) : undefined;
  const near =
    around === undefined
      ? undefined
      : new Set(neighbourhood(diagramOf(model), around).boxes.flatMap(({ node }) => node ?? []));
  return {
    data: () => ({
      ...summaryData(summary),
      requirements,
      faults: faults.map(({ message, kind = null, node = null }) => ({ message, kind, node })),
      ...(cost ?? { parameters: null, flops: null, peakActivationBytes: null }),
      unknown: open?.map(openingData),
      facts: facts || faults.length > 0 ? factsByName(model, near) : undefined,
    }),
    format: (style) =>
      [
        facts && formatFacts(model, style, { nodes: near, faulty: diagnosis.faultyNodes }),
        formatSummary(summary, style),
        requirements.length > 0 && formatRequirements(requirements, style),
        cost && formatCost(cost, style),
        open && formatOpenings(open, style),
      ]
        .filter(Boolean)
        .join("\n\n"),
  };
}
