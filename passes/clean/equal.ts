import type { OutletId } from "../../src/graph/ids.ts";
import { Node } from "../../src/graph/node.ts";
import { type Attribute, isOp, isStructural, type Op, opName, storedValue } from "../../src/graph/op.ts";
import { signatureOf } from "../../src/ops/registry.ts";
import type { AttributeDefault } from "../../src/ops/signature.ts";
import { commutativityOf } from "../../src/ops/traits.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { fingerprint } from "./fingerprint.ts";

function isDefault({ kind, value }: Attribute, fallback: AttributeDefault | undefined): boolean {
  if (fallback === undefined) return false;
  const written: unknown[] = [value].flat();
  const implied = [fallback].flat().map((item) => (kind.startsWith("float") ? Math.fround(Number(item)) : item));
  return written.length === implied.length && written.every((item, i) => Object.is(item, implied[i]));
}

function withoutDefaults(op: Op): Op {
  if (op.attributes.size === 0) return op;
  const specs = signatureOf(op)?.attributes;
  const kept = [...op.attributes].filter(([name, attribute]) => !isDefault(attribute, specs?.get(name)?.fallback));
  return { ...op, attributes: new Map(kept) };
}

const byId = (a?: OutletId, b?: OutletId) => (a && b ? a.node - b.node || a.slot - b.slot : 0);

/** A stand-in for a node, outside the graph, that is written the same way as every node that means the same. */
function canonical(node: Node, patch: Rewriter): Node {
  if (isStructural(node.op)) return node;
  const given = node.inputs.slice(0, node.inputs.findLastIndex(Boolean) + 1);
  const inputs = given.map((source) => source && patch.source(source));
  if (commutativityOf(node.op) === "exactly") inputs.sort(byId);
  const names = node.outputs.map(({ name }) => name);
  return Object.assign(new Node(node.id, node.name, withoutDefaults(node.op), names), { inputs });
}

/** The entries of a list that go into a key. A tree ensemble's lists may have millions. */
const MAX_LISTED = 1024;

function keyOf({ op, inputs }: Node): string {
  const attributes: string[] = [];
  op.attributes.forEach(({ kind, value }, name) => {
    const start = Array.isArray(value) && value.length > MAX_LISTED ? value.slice(0, MAX_LISTED) : value;
    attributes.push(`${name}=${kind === "tensor" ? fingerprint(value.weight) : start}`);
  });
  return `${opName(op)}(${inputs}) ${attributes.sort()}`;
}

/** A recipe for more bytes than this is not run only to be compared. */
const MAX_COMPUTED = 1 << 20;

/** Comparing a sparse tensor would make it dense, and comparing a recipe would run it. */
function isCostlyToCompare(op: Op): boolean {
  const stored = storedValue(op);
  if (!stored) return op.attributes.has("sparse_value");
  return stored.sparse !== undefined || (!stored.weight.isStored && stored.weight.byteLength > MAX_COMPUTED);
}

const nodesByKey = () => new Map<string, Node[]>();

export const mergeEqual = rule({
  name: "merge-equal",
  equation: "(f(x), f(x)) = let y = f(x) in (y, y)",
  exact: true,
  on: "any",
  rewrite(node, patch) {
    const { op } = node;
    // Seen through Identity, an Identity equals the one that it reads, and merging those could close a cycle.
    if (!op.deterministic || node.unsupported !== undefined || isOp(op, "Identity") || isCostlyToCompare(op)) return;
    const own = canonical(node, patch);
    const index = patch.shared(nodesByKey);
    const key = keyOf(own);
    const others = (index.get(key) ?? []).filter((other) => other !== node && patch.model.has(other));
    const twin = others.find((other) => patch.model.computeSame(own, canonical(other, patch)));
    if (twin)
      return patch.replaceAll(
        node,
        twin.outputs.map(({ id }) => id),
      );
    index.set(key, [...others, node]);
    return undefined;
  },
});
