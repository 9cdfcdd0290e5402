/** Hands out names that are unique in a graph, and that shadow none of the graphs around it. */
export class Names {
  private readonly taken = new Set<string>();
  /** The last suffix tried for each stem, so that many clashes on one name cost linear time. */
  private readonly suffixes = new Map<string, number>();

  constructor(private readonly isOuter: (name: string) => boolean = () => false) {}

  has(name: string): boolean {
    return this.taken.has(name) || this.isOuter(name);
  }

  /** Takes a name if it is free. */
  claim(name: string): boolean {
    if (name === "" || this.has(name)) return false;
    this.taken.add(name);
    return true;
  }

  /** Takes the name, or the first free one that adds a number to it. */
  fresh(stem: string): string {
    if (this.claim(stem)) return stem;
    let suffix = this.suffixes.get(stem) ?? 0;
    do suffix++;
    while (!this.claim(`${stem}_${suffix}`));
    this.suffixes.set(stem, suffix);
    return `${stem}_${suffix}`;
  }
}
