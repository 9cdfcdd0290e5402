/** Says where a breach is in terms that a new export keeps, although it renames nodes and inner tensors. */
import type { Fact } from "../graph/fact.ts";
import { isStructural, opName, storedValue } from "../graph/op.ts";
import type { Breach } from "./breach.ts";
import type { Subject } from "./subject.ts";

export interface Place {
  readonly node?: string;
  /** The node's operator. */
  readonly op?: string;
  readonly tensor?: string;
  /** The type and shape of a tensor that is no input or output. Those keep their names, and need no description. */
  readonly type?: string;
}

/** The names of axes are left out, as an export may change them too. */
export const anonymousType = ({ kind, dtype, shape }: Fact): string =>
  (dtype ?? kind ?? "?") + (shape ? `[${shape.map((dim) => (typeof dim === "number" ? dim : "?")).join(", ")}]` : "");

/** Exporters count such names up, so after a new export one of them may belong to another node. */
const isNumbered = (name: string) => /\d$/.test(name);

export class Places {
  private readonly ops = new Map<string, string>();
  private readonly types = new Map<string, string>();

  constructor({ model, graphs }: Subject) {
    for (const node of graphs.flatMap(({ nodes }) => nodes)) {
      if (!isStructural(node.op)) this.ops.set(node.label, opName(node.op));
      for (const { name, fact } of node.outputs) if (name !== undefined) this.types.set(name, anonymousType(fact));
    }
    const fed = model.inputs.filter(({ outlet }) => !storedValue(model.node(outlet.node).op));
    for (const { name } of [...fed, ...model.outputs]) this.types.delete(name);
  }

  of({ node, tensor }: Breach): Place {
    const op = node === undefined ? undefined : this.ops.get(node);
    const type = tensor === undefined ? undefined : this.types.get(tensor);
    return { node, op, tensor, type };
  }

  /** Whether a place in an earlier export may have another name in this one. If not, it is still there as it was. */
  mayBeRenamed({ node, op, tensor, type }: Place): boolean {
    const isKept = (name: string | undefined, was: string | undefined, now: ReadonlyMap<string, string>) =>
      name === undefined || was === undefined || (now.get(name) === was && !isNumbered(name));
    return !isKept(node, op, this.ops) || !isKept(tensor, type, this.types);
  }
}
