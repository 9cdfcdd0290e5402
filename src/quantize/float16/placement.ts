/** Gives a precision to the steps that may have either, so that the fewest tensors need a Cast. */
import type { Flow, Step } from "./flow.ts";
import { Network } from "./min-cut.ts";
import { isLarge } from "./roles.ts";

export type Precision = "float16" | "float32";

/**
 * Whether each step is float16. `required` gives the precision of a step that has no choice. Where both cost the same, a
 * step stays float32, so the cheap nodes at either end of a model keep their accuracy.
 */
export function placeCasts({ steps }: Flow, required: (step: Step) => Precision | undefined): boolean[] {
  const network = new Network();
  const sides = { float16: network.addVertex(), float32: network.addVertex() };
  const vertices = steps.map((step) => {
    const precision = required(step);
    return precision ? sides[precision] : network.addVertex();
  });
  const isCopied = (step: Step) => step.weight !== undefined && !isLarge(step);
  for (const { writer, reads, fact } of steps.flatMap(({ writes }) => writes)) {
    if (isCopied(writer)) continue;
    const users = new Set([vertices[writer.index]]);
    for (const { reader, takes } of reads) {
      if (takes !== "either") users.add(takes === "float32" ? sides.float32 : vertices[reader.index]);
    }
    if (users.size < 2) continue;
    // This one edge is cut if the users are not all on one side. No Cast takes a sequence.
    const entry = network.addVertex();
    const exit = network.addVertex();
    network.addEdge(entry, exit, fact.kind === "sequence" ? Number.POSITIVE_INFINITY : 1);
    for (const user of users) {
      network.addEdge(user, entry);
      network.addEdge(exit, user);
    }
  }
  const onHalfSide = network.cut(sides.float16, sides.float32);
  const isHalf = (step: Step) => onHalfSide[vertices[step.index]];
  const isOnlyReadAsHalf = ({ writes }: Step) =>
    writes.length > 0 && writes[0].reads.every(({ reader, takes }) => takes === "the step's type" && isHalf(reader));
  return steps.map((step) => (isCopied(step) && !step.isFixed ? isOnlyReadAsHalf(step) : isHalf(step)));
}
