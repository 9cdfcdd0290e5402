/** What has changed from one model to another. */
import { printable, quote } from "../errors.ts";
import type { Node } from "../graph/node.ts";
import { opName } from "../graph/op.ts";
import { tensorName } from "../surgery/diff/graph-diff.ts";
import type { Change, ChangeStatus, ModelDiff, NodeChange, Rename, WeightChange } from "../surgery/diff/result.ts";
import { byFrequency, formatCount, plural, type Style, type TableCell, table } from "./text.ts";
import { figure } from "./verification.ts";

const MAX_ITEMS = 10;
const MAX_DETAILS = 4;
const MAX_RENAMES = 3;
const MAX_OPS = 8;
const MAX_TEXT = 100;

const SECTIONS = {
  interface: "Interface",
  opsets: "Opsets",
  metadata: "Metadata",
  functions: "Functions",
  storage: "Storage",
} as const;

const STATUSES = ["changed", "removed", "added"] as const;
const SIGNS = { changed: ["~", "yellow"], removed: ["-", "red"], added: ["+", "green"] } as const;

const changeData = ({ what, before, after }: Change) => ({ what, before: before ?? null, after: after ?? null });

function weightData({ status, before, after, within, values, distance }: WeightChange): object {
  const side = (node: Node | undefined, value: string | undefined) => (node ? { name: tensorName(node), value } : null);
  const figures = { maxChange: figure(distance?.maxChange), relativeChange: figure(distance?.relativeChange) };
  return {
    status,
    before: side(before, values.before),
    after: side(after, values.after),
    within,
    distance: distance ? { ...distance, ...figures } : null,
  };
}

export function diffData(diff: ModelDiff): object {
  const side = (node: Node | undefined) => (node ? { name: node.label, op: opName(node.op) } : null);
  const sections = Object.keys(SECTIONS) as (keyof typeof SECTIONS)[];
  return {
    same: diff.same,
    ...Object.fromEntries(sections.map((key) => [key, diff[key].map(changeData)])),
    nodes: diff.nodes.map(({ status, before, after, within, changes }) => ({
      status,
      before: side(before),
      after: side(after),
      within,
      changes: changes.map(changeData),
    })),
    weights: diff.weights.map(weightData),
    renames: diff.renames,
  };
}

const placeOf = ({ within }: NodeChange | WeightChange) =>
  within
    .map((place) => ` in ${printable(place)}`)
    .reverse()
    .join("");

/** Such as "3 Conv, 1 Relu". */
function countsByOp(changes: readonly NodeChange[]): string {
  const counts = new Map<string, number>();
  for (const { before, after } of changes) {
    const name = opName(((before ?? after) as Node).op);
    counts.set(name, (counts.get(name) ?? 0) + 1);
  }
  const listed = [...byFrequency(counts)].map(([name, count]) => `${formatCount(count)} ${printable(name)}`);
  return [...listed.slice(0, MAX_OPS), ...(listed.length > MAX_OPS ? ["…"] : [])].join(", ");
}

const scientific = (value: number | undefined) => (value === undefined ? "-" : value ? value.toExponential(1) : "0");

/** Another shape or a NaN matters more than any distance. */
const severityOf = ({ distance }: WeightChange) =>
  !distance || distance.nonFinite > 0 ? Number.MAX_VALUE : Math.min(distance.relativeChange ?? 1, Number.MAX_VALUE);

const withStatus = <T extends { status: ChangeStatus }>(items: readonly T[], wanted: ChangeStatus) =>
  items.filter(({ status }) => status === wanted);

const indented = (lines: readonly string[]) => lines.map((line) => `  ${line}`);

class DiffText {
  /** Whether anything was left out. */
  isCut = false;

  constructor(
    private readonly style: Style,
    private readonly showsAll: boolean,
  ) {}

  /** The lines of the first few items. */
  private few<T>(items: readonly T[], limit: number, format: (shown: readonly T[]) => string[]): string[] {
    if (this.showsAll || items.length <= limit) return format(items);
    this.isCut = true;
    return [...format(items.slice(0, limit)), this.style.dim(`and ${formatCount(items.length - limit)} more`)];
  }

  /** Two texts, of which long ones are shown from shortly before the place where they part. */
  private clipped(before = "", after = ""): string[] {
    if (this.showsAll || Math.max(before.length, after.length) <= MAX_TEXT) return [before, after].map(printable);
    this.isCut = true;
    let shared = 0;
    while (shared < before.length && before[shared] === after[shared]) shared++;
    const start = shared > MAX_TEXT / 2 ? shared - 20 : 0;
    const end = start + MAX_TEXT;
    const clip = (text: string) => `${start > 0 ? "…" : ""}${text.slice(start, end)}${text.length > end ? "…" : ""}`;
    return [before, after].map((text) => printable(clip(text)));
  }

  private sign(status: ChangeStatus): string {
    const [sign, colour] = SIGNS[status];
    return this.style[colour](sign);
  }

  private changeLines(changes: readonly Change[], limit: number): string[] {
    const line = ({ what, before, after }: Change) => {
      const [old, current] = this.clipped(before, after);
      const status = before === undefined ? "added" : after === undefined ? "removed" : "changed";
      return `${this.sign(status)} ${printable(what)}: ${status === "changed" ? `${old} → ${current}` : old + current}`;
    };
    return this.few(changes, limit, (shown) => shown.map(line));
  }

  section(title: string, changes: readonly Change[]): string[] {
    return changes.length > 0 ? [this.style.bold(title), ...indented(this.changeLines(changes, MAX_ITEMS))] : [];
  }

  private heading(title: string, items: readonly { status: ChangeStatus }[]): string {
    const counts = STATUSES.map((status) => [withStatus(items, status).length, status] as const);
    const listed = counts.filter(([count]) => count > 0).map(([count, status]) => `${formatCount(count)} ${status}`);
    return `${this.style.bold(title)}: ${listed.join(", ")}`;
  }

  private nodeLines(change: NodeChange): string[] {
    const { status, before, after, changes } = change;
    const newName = before && after && before.label !== after.label ? `, now ${quote(after.label)}` : "";
    const title = `${this.sign(status)} ${before ?? after}${placeOf(change)}${newName}`;
    return [title, ...indented(indented(this.changeLines(changes, MAX_DETAILS)))];
  }

  nodes(nodes: readonly NodeChange[]): string[] {
    if (nodes.length === 0) return [];
    const lines = STATUSES.flatMap((status) => {
      const group = withStatus(nodes, status);
      if (this.showsAll || group.length <= MAX_ITEMS || status === "changed") {
        return this.few(group, MAX_ITEMS, (shown) => shown.flatMap((change) => this.nodeLines(change)));
      }
      this.isCut = true;
      return [`${this.sign(status)} ${countsByOp(group)}`];
    });
    return [this.heading("Nodes", nodes), ...indented(lines)];
  }

  private movedWeights(weights: readonly WeightChange[]): string[] {
    const head = ["", "Weight", "Elements", "Largest change", "Relative", "Type"];
    const rows = weights.map((change): TableCell[] => {
      const { distance, values } = change;
      const [old, current] = this.clipped(values.before, values.after);
      const nonFinite = distance?.nonFinite ? `, ${formatCount(distance.nonFinite)} NaN or infinite` : "";
      return [
        [SIGNS.changed[0], this.style.yellow],
        printable(tensorName(change.before as Node)) + placeOf(change),
        distance ? `${formatCount(distance.changed)} of ${formatCount(distance.elements)}` : "-",
        scientific(distance?.maxChange),
        scientific(distance?.relativeChange),
        (old === current ? old : `${old} → ${current}`) + nonFinite,
      ];
    });
    return rows.length > 0 ? table([head.map((title): TableCell => [title, this.style.bold]), ...rows], "llrrr") : [];
  }

  weights(weights: readonly WeightChange[]): string[] {
    if (weights.length === 0) return [];
    const moved = withStatus(weights, "changed").sort((a, b) => severityOf(b) - severityOf(a));
    const line = (change: WeightChange) => {
      const name = quote(tensorName((change.before ?? change.after) as Node));
      const value = this.clipped(change.values.before, change.values.after).join("");
      return `${this.sign(change.status)} ${name}${placeOf(change)}: ${value}`;
    };
    const alone = (status: ChangeStatus) => this.few(withStatus(weights, status), MAX_DETAILS, (few) => few.map(line));
    const lines = [
      ...this.few(moved, MAX_ITEMS, (few) => this.movedWeights(few)),
      ...alone("removed"),
      ...alone("added"),
    ];
    return [this.heading("Weights", weights), ...indented(lines)];
  }

  renames(renames: readonly Rename[]): string[] {
    if (renames.length === 0) return [];
    const counts = (["graph", "node", "tensor", "weight"] as const).flatMap((wanted) => {
      const { length } = renames.filter(({ kind }) => kind === wanted);
      return length > 0 ? plural(length, wanted) : [];
    });
    const line = ({ kind, before, after }: Rename) => `${kind} ${quote(before)} → ${quote(after)}`;
    const lines = this.few(renames, MAX_RENAMES, (shown) => shown.map(line));
    return [`${this.style.bold("Renamed")}: ${counts.join(", ")}`, ...indented(lines)];
  }
}

/** Without `showsAll`, its length does not grow with the models. */
export function formatDiff(diff: ModelDiff, style: Style, showsAll = false): string {
  const text = new DiffText(style, showsAll);
  const parts = [
    ...Object.entries(SECTIONS).map(([key, title]) => text.section(title, diff[key as keyof typeof SECTIONS])),
    text.nodes(diff.nodes),
    text.weights(diff.weights),
    text.renames(diff.renames),
  ];
  const agreement = `${style.green("The models are the same")}${diff.renames.length > 0 ? ", apart from inner names" : ""}.`;
  const verdict = diff.same ? agreement : `${style.red("The models differ")}.`;
  const ending = text.isCut ? `${verdict} --all lists everything.` : verdict;
  return [...parts.filter(({ length }) => length > 0).map((lines) => lines.join("\n")), ending].join("\n\n");
}
