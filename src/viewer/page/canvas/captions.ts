/** The text on boxes and edges, and the room that it needs. */
import { abbreviateSizes, cutMiddle } from "../../../report/labels.ts";
import { plural } from "../../../report/text.ts";
import type { FactData, TensorData } from "../../protocol.ts";
import { type Box, membersOf, opsIn } from "../graph/box.ts";
import { boxAt, type Edge, type End, type Gate, isGate } from "../graph/levels.ts";
import type { ModelIndex } from "../graph/model-index.ts";
import type { Sizes } from "../sizes.ts";
import type { Extent } from "./graphviz.ts";

/** These agree with the classes of the same names in canvas.css. */
const STYLES = {
  title: { font: "600 13px", height: 18 },
  note: { font: "11px", height: 15 },
  weight: { font: "11px", height: 15 },
  tag: { font: "11px", height: 15 },
  badge: { font: "600 11px", height: 16 },
};

export interface Line {
  readonly style: keyof typeof STYLES;
  readonly text: string;
  /** Stands before the text, in a fainter colour. */
  readonly lead?: string;
}

export interface Caption extends Extent {
  readonly lines: readonly Line[];
}

export const PADDING = { x: 11, y: 6 };

/** The room for the sign that shows whether a box is open. */
export const SIGN_WIDTH = 18;

const MAX_CHARACTERS = 36;
const MAX_WEIGHTS = 5;
const MAX_VALUES = 6;

export const lineHeight = ({ style }: Line): number => STYLES[style].height;

const ruler = new OffscreenCanvas(1, 1).getContext("2d");
let fontFamily: string | undefined;

function widthOf({ style, lead, text }: Line): number {
  if (!ruler) throw new Error("this browser cannot measure text");
  fontFamily ??= getComputedStyle(document.body).fontFamily;
  ruler.font = `${STYLES[style].font} ${fontFamily}`;
  return ruler.measureText(lead ? `${lead} ${text}` : text).width;
}

/** Widths are rounded up, so that layers which differ only in their numbers have the same layout. */
const caption = (lines: readonly Line[], extra = 0, padding = PADDING): Caption => ({
  lines,
  width: Math.ceil((Math.max(...lines.map(widthOf)) + 2 * padding.x + extra) / 8) * 8,
  height: lines.reduce((sum, line) => sum + lineHeight(line), 2 * padding.y),
});

const line = (style: Line["style"], text: string): Line => ({ style, text: cutMiddle(text, MAX_CHARACTERS) });

/** What a tag calls a box. */
const nameOf = (box: Box) => box.shortName || box.title;

function tagLine(arrow: string, ends: readonly End[]): Line[] {
  const names = [...new Set(ends.map((end) => nameOf(boxAt(end))))];
  if (names.length === 0) return [];
  const shown = names.slice(0, names.length > 3 ? 1 : 3).map((name) => cutMiddle(name, 18));
  const more = names.length > shown.length ? ` and ${ends.length - 1} more` : "";
  return [{ style: "tag", text: `${arrow} ${shown.join(", ")}${more}` }];
}

export class Captions {
  readonly #abbreviations: ReturnType<typeof abbreviateSizes>;

  constructor(
    private readonly index: ModelIndex,
    private readonly sizes: Sizes,
  ) {
    const all = [...index.tensors.values()].flatMap(({ fact }) => [...(fact.shape ?? []), ...(fact.values ?? [])]);
    this.#abbreviations = abbreviateSizes(sizes.texts([...new Set(all)]));
  }

  /** What each abbreviation stands for. */
  get legend() {
    return this.#abbreviations.legend;
  }

  #short(sizes: NonNullable<FactData["shape"]>): string[] {
    return this.sizes.texts(sizes).map((text) => this.#abbreviations.short(text));
  }

  #shape({ kind, shape }: FactData): string {
    if (kind && kind !== "tensor") return kind;
    if (!shape) return "?";
    const sizes = this.#short(shape);
    if (sizes.length <= 1) return sizes.length === 0 ? "scalar" : `[${sizes[0]}]`;
    return sizes.map((text) => (/[ +*%/-]/.test(text) ? `(${text})` : text)).join("×");
  }

  #weights({ node }: Box): Line[] {
    const lines = (node?.inputs ?? []).flatMap((tensor, slot): Line[] => {
      const weight = tensor && this.index.weight(tensor);
      if (!weight) return [];
      const lead = node?.inputNames?.[slot] ?? `#${slot}`;
      const isShort = weight.preview !== undefined && weight.preview.length <= 24;
      return [
        {
          style: "weight",
          lead,
          text: isShort ? `= ${weight.preview}` : `⟨${this.#shape(weight.outputs[0].fact).replace(/^\[|\]$/g, "")}⟩`,
        },
      ];
    });
    if (lines.length <= MAX_WEIGHTS) return lines;
    return [...lines.slice(0, MAX_WEIGHTS - 1), line("note", `and ${lines.length - MAX_WEIGHTS + 1} more`)];
  }

  #notes(box: Box): Line[] {
    const { kind, node, shortName, tensor } = box;
    if (kind === "op" || kind === "unreadable") {
      return [...(shortName ? [line("note", shortName)] : []), ...this.#weights(box)];
    }
    if (kind === "ports") return [line("note", plural(membersOf(box).length, membersOf(box)[0].kind))];
    if (!node && !tensor) return [line("note", (shortName ? `${shortName} · ` : "") + plural(opsIn(box).length, "op"))];
    const fact = (tensor ? this.index.tensors.get(tensor) : node?.outputs[0])?.fact ?? {};
    return [{ style: "note", lead: fact.dtype, text: this.#shape(fact) }];
  }

  /** A closed box. It names the boxes at the other ends of its `hidden` edges. */
  ofBox(box: Box, hidden: readonly Edge[], badge: string | undefined): Caption {
    const sources = hidden.filter(({ to }) => to === box).map(({ from }) => from);
    const targets = hidden.filter(({ from }) => from === box).map(({ to }) => to);
    const lines = [line("title", box.title), ...this.#notes(box), ...tagLine("←", sources), ...tagLine("→", targets)];
    if (badge !== undefined) lines.push(line("badge", badge));
    return caption(lines, box.children.length > 0 ? SIGN_WIDTH : 0);
  }

  /** The heading of an open box. */
  ofFrame(box: Box): Caption {
    const name = box.shortName ? `  ${cutMiddle(box.shortName, MAX_CHARACTERS)}` : "";
    return caption([{ style: "title", text: cutMiddle(box.title, MAX_CHARACTERS) + name }], SIGN_WIDTH);
  }

  ofGate({ kind, far }: Gate): Caption {
    return caption([line("tag", `${kind === "entry" ? "from" : "to"} ${nameOf(far)}`)], 0, { x: 9, y: 3 });
  }

  /** The tensors of an edge, the largest first. */
  tensorsOf({ links }: Edge): TensorData[] {
    const tensors = [...new Set(links.map(({ tensor }) => tensor))].flatMap((id) => this.index.tensors.get(id) ?? []);
    return tensors.sort((a, b) => this.sizes.elements(b.fact) - this.sizes.elements(a.fact));
  }

  /** Undefined where a box at one of the ends, or the line outside the group, shows the shape already. */
  ofEdge(edge: Edge): Caption | undefined {
    const { from, to } = edge;
    if ((isGate(from) && !from.isTag) || (isGate(to) && !to.isTag)) return undefined;
    if (from.kind === "input" || from.kind === "capture" || to.kind === "output") return undefined;
    const [main, ...others] = this.tensorsOf(edge);
    if (!main) return undefined;
    const { values, shape, isConstant } = main.fact;
    if (isConstant && !values && this.sizes.elements(main.fact) === 1) return undefined;
    const listed = values && values.length <= MAX_VALUES && this.#short(values).join(", ");
    const text = listed ? `= ${shape?.length === 0 ? listed : `[${listed}]`}` : this.#shape(main.fact);
    const more = others.length > 0 ? `  +${others.length}` : "";
    return caption([{ style: "note", text: text + more }], 0, { x: 5, y: 0 });
  }
}
