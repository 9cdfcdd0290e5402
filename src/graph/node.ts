import { printable, quote } from "../errors.ts";
import type { Declaration, Notes } from "./declared.ts";
import { Fact, type Requirement } from "./fact.ts";
import { type InletId, OutletId } from "./ids.ts";
import { type Op, opName } from "./op.ts";

export class Outlet {
  fact: Fact = Fact.unknown;
  /** A fact that the user set. Analysis starts from it. */
  given?: Fact;
  /** What the file claims. Often stale, so it is believed only behind an opaque op. */
  declared?: Declaration;
  /** In no particular order. Only `Model` changes it. */
  readonly successors: readonly InletId[] = [];

  constructor(
    readonly id: OutletId,
    /** The tensor's name. An optional output that the node does not produce has none. */
    public name: string | undefined,
  ) {}
}

export class Node {
  /** An omitted optional input is `undefined`. Only `Model` changes it. */
  readonly inputs: readonly (OutletId | undefined)[] = [];
  /** What the op's bodies read from this graph. Only `Model` changes it. */
  readonly captures: readonly OutletId[] = [];
  readonly outputs: readonly Outlet[];
  notes?: Notes;
  /** Set by analysis. */
  requirements: readonly Requirement[] = [];
  /** Set by analysis: why tgc cannot run this node. */
  unsupported?: string;

  constructor(
    readonly id: number,
    public name: string,
    public op: Op,
    outputNames: readonly (string | undefined)[],
  ) {
    this.outputs = outputNames.map((tensor, slot) => new Outlet(OutletId.of(id, slot), tensor));
  }

  /** The source of an input that the op requires. */
  input(slot = 0): OutletId {
    const source = this.inputs[slot];
    if (!source) throw new RangeError(`${this} has no input ${slot}`);
    return source;
  }

  output(slot = 0): OutletId {
    return this.outputs[slot].id;
  }

  /** Every outlet that the node reads, captures included. */
  sources(): OutletId[] {
    const sources = this.inputs.filter(Boolean) as OutletId[];
    return this.captures.length > 0 ? sources.concat(this.captures) : sources;
  }

  /** Takes over the notes, facts and declarations of a node that this one is a copy of. */
  takeKnowledge(original: Node): this {
    this.notes = original.notes;
    this.requirements = original.requirements;
    this.unsupported = original.unsupported;
    for (let slot = 0; slot < this.outputs.length; slot++) {
      const outlet = this.outputs[slot];
      const { fact, given, declared } = original.outputs[slot];
      outlet.fact = fact;
      outlet.given = given;
      outlet.declared = declared;
    }
    return this;
  }

  /** The name, or for a nameless node that of its first tensor. */
  get label(): string {
    return this.name || this.outputs.find((outlet) => outlet.name)?.name || `#${this.id}`;
  }

  toString(): string {
    const { name, op } = this.notes?.writtenAs ?? { name: this.label, op: opName(this.op) };
    return `node ${quote(name)} (${printable(op)})`;
  }
}
