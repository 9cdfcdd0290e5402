const outletIds: OutletId[][] = [];

/** One output of a node. There is one object per (node, slot), so ids compare with `===` and serve as Map keys. */
export class OutletId {
  private constructor(
    readonly node: number,
    readonly slot: number,
  ) {}

  static of(node: number, slot = 0): OutletId {
    outletIds[node] ??= [];
    outletIds[node][slot] ??= new OutletId(node, slot);
    return outletIds[node][slot];
  }

  toString(): string {
    return `${this.node}/${this.slot}>`;
  }
}

/** One input of a node. What a node's bodies capture from outside has slots of its own, apart from the op's. */
export class InletId {
  private constructor(
    readonly node: number,
    readonly slot: number,
    readonly captured: boolean,
  ) {}

  static of(node: number, slot = 0): InletId {
    return new InletId(node, slot, false);
  }

  static capture(node: number, slot: number): InletId {
    return new InletId(node, slot, true);
  }

  toString(): string {
    return `>${this.node}/${this.captured ? "capture " : ""}${this.slot}`;
  }
}
