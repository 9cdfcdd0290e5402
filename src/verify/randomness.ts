/** Makes the random ops of two models draw the same numbers, and tells which outputs still cannot be repeated. */
import { drawsNumbers } from "../analysis/randomness.ts";
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { type Attribute, bodiesOf, graphsOf } from "../graph/op.ts";
import { signatureOf } from "../ops/registry.ts";
import { isRandom } from "../ops/traits.ts";
import type { ComparisonDepth } from "./compare.ts";
import type { GraphTree, Matching } from "./match.ts";
import type { EngineName } from "./subject.ts";

/** For each output, whether it depends on a random node that passes this test. */
export function randomOutputs(outline: GraphTree, counts: (node: Node) => boolean = () => true): boolean[] {
  const { model } = outline;
  const holdsRandom = (node: Node): boolean =>
    (drawsNumbers(outline.graphOf(node), node) && counts(node)) ||
    outline.bodiesOf(node).some((body) => body.order().some(holdsRandom));
  const random = new Set<number>();
  for (const node of model.order()) {
    const isKnown = node.outputs.every(({ fact }) => fact.constant || fact.values);
    const inherits = node.sources().some((source) => random.has(source.node));
    if (!isKnown && (inherits || holdsRandom(node))) random.add(node.id);
  }
  return model.outputs.map(({ outlet }) => random.has(outlet.node));
}

/**
 * Gives each pair of random nodes one seed, by changing their ops, so the models must be copies that have yet to run.
 * Returns, for each output, how much of it the two models are then sure to share. `engine` runs the second model.
 * onnxruntime draws other numbers on each run whatever the seed, so nothing is shared with it.
 */
export function shareSeeds(matching: Matching, engine: EngineName | undefined): ComparisonDepth[] {
  const { before } = matching;
  const shared = new Set<Node>();
  for (const [index, node] of before.nodes.entries()) {
    const partner = matching.partnerOf(node);
    if (!partner || !drawsNumbers(before.graphOf(node), node) || engine === "onnxruntime") continue;
    if (!takesSeed(node) || !takesSeed(partner)) continue;
    if (engine && isInCall(before, node)) continue;
    const seed = node.op.attributes.get("seed") ?? seedFor(node, index);
    for (const own of [node, partner].filter(({ op }) => !op.attributes.has("seed"))) {
      own.op = { ...own.op, attributes: new Map(own.op.attributes).set("seed", seed) };
    }
    shared.add(node);
  }
  return randomOutputs(before, (node) => !shared.has(node)).map((isUnrepeatable, slot) => {
    if (!isUnrepeatable) return "values";
    const fact = before.model.fact(before.model.outputs[slot].outlet);
    return Fact.symbolsOf(fact).every(({ kind }) => kind === "input") && (fact.shape || fact.items) ? "shape" : "type";
  });
}

/**
 * Gives each random node that has no seed one that follows from its name, so that runs can be repeated, and so that
 * models which share such a node draw the same numbers. Returns a function that takes the seeds away again.
 */
export function seedByName(model: Model): () => void {
  const nodes = graphsOf(model).flatMap((graph) => graph.nodes);
  const unseeded = nodes.filter((node) => isRandom(node.op) && takesSeed(node) && !node.op.attributes.has("seed"));
  const ops = unseeded.map(({ op }) => op);
  for (const node of unseeded) {
    // A seed may be stored as a float32, which holds whole numbers up to 2^24.
    const hash = [...node.label].reduce((sum, letter) => (31 * sum + letter.charCodeAt(0)) % (2 ** 24 - 3), 0);
    node.op = { ...node.op, attributes: new Map(node.op.attributes).set("seed", seedFor(node, hash)) };
  }
  return () => {
    for (const [index, node] of unseeded.entries()) node.op = ops[index];
  };
}

/** A Dropout has no seed before opset 12. */
const takesSeed = ({ op }: Node): boolean => signatureOf(op)?.attributes.has("seed") === true;

const seedFor = ({ op }: Node, value: number): Attribute => ({
  kind: signatureOf(op)?.attributes.get("seed")?.kind === "int" ? "int" : "float",
  value,
});

/** A session expands the calls of local functions anew, so it would not see a seed that was set inside one. */
function isInCall(outline: GraphTree, node: Node): boolean {
  const owner = outline.ownerOf(outline.graphOf(node));
  return owner !== undefined && (bodiesOf(owner.op).length === 0 || isInCall(outline, owner));
}
