/** A graph's picture, as DOT or as SVG. Graphviz is loaded on demand, as most runs draw nothing. */
import { UnsupportedError } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import { type Model, requireModel } from "../graph/model.ts";
import { checkOptions } from "../options.ts";
import { progress } from "../progress.ts";
import { type Arrow, type Box, type Cluster, type Diagram, diagramOf, extentOf, neighbourhood } from "./diagram.ts";
import { describeFact } from "./facts.ts";
import { type Markup, markup } from "./markup.ts";
import { plural } from "./text.ts";

export interface PictureOptions {
  /** Draws only what is near this node, or near the node that gives this tensor. */
  readonly around?: string;
}

const MAX_CHARACTERS = 44;
const MAX_CONSTANTS = 5;

/** Beyond this extent, layout takes more than some seconds. */
const MAX_EXTENT = 35_000;

/** Graphviz sizes the boxes for this font. Systems that lack it have DejaVu Sans, which is as wide, or narrower ones. */
const FONT = "Verdana";

const GREY = "#667085";
const AMBER = "#b54708";

const STYLES: Record<Box["kind"], string> = {
  op: 'fillcolor="#f4f5f7" color="#c3c9d4"',
  port: 'fillcolor="#dcf5e5" color="#6dbb8a"',
  unsupported: 'fillcolor="#fee4e2" color="#d92d20"',
  rest: `style="rounded,dashed" color="#c3c9d4" fontcolor="${GREY}"`,
};

/** An op that reads a stored array of floats is most likely a layer, so it stands out. */
const LAYER = 'fillcolor="#dfeafd" color="#86a9e8"';
const isLayer = ({ kind, constants }: Box) => kind === "op" && constants.some((fact) => /^b?float\w+\[\d/.test(fact));

const DEFAULTS = [
  `graph [fontname="${FONT}" fontsize=10 ranksep=0.22 nodesep=0.3 pad=0.15 nslimit=4 mclimit=0.5]`,
  `node [fontname="${FONT}" fontsize=11 shape=box style="rounded,filled" margin="0.12,0.03" height=0.3 fontcolor="#101828"]`,
  `edge [fontname="${FONT}" fontsize=9 arrowsize=0.6 color="#98a2b3" fontcolor="${GREY}"]`,
];

/** Names differ at their ends more than in the middle. */
function shortened(text: string): string {
  const characters = [...text];
  if (characters.length <= MAX_CHARACTERS) return text;
  return [...characters.slice(0, MAX_CHARACTERS / 2 - 1), "…", ...characters.slice(-MAX_CHARACTERS / 2)].join("");
}

/** Graphviz reads `\N` as a node's id even in a label of markup, and refuses an element with no text. */
const label = ({ source }: Markup) => `label=<${source.replaceAll("\\", "\\\\")}>`;
const line = (text: string) => shortened(text) || " ";

function boxAttributes(box: Box, isFocus: boolean): string {
  const { kind, title, names, constants } = box;
  const hidden = constants.length - MAX_CONSTANTS;
  const small = (text: string, colour: string) =>
    markup`<tr><td><font point-size="9" color="${colour}">${line(text)}</font></td></tr>`;
  const name = names.length > 0 && names[0] !== title && small(names[0], GREY);
  const details = [...constants.slice(0, MAX_CONSTANTS), ...(hidden > 0 ? [`and ${hidden} more`] : [])];
  const rows = [markup`<tr><td><b>${line(title)}</b></td></tr>`, name, details.map((text) => small(text, "#344e86"))];
  const text = markup`<table border="0" cellpadding="0" cellspacing="2">${rows}</table>`;
  return `${label(text)} ${isLayer(box) ? LAYER : STYLES[kind]}${isFocus ? ' color="#f79009" penwidth=2.5' : ""}`;
}

function arrowAttributes({ fact }: Arrow): string {
  if (!fact) return "style=dashed";
  const colour = Fact.isComplete(fact) ? "" : ` color="${AMBER}" fontcolor="${AMBER}"`;
  return label(markup`  ${line(describeFact(fact))}`) + colour;
}

function dotOf({ boxes, arrows, focus }: Diagram): string {
  const ids = new Map(boxes.map((box, index) => [box, `n${index}`]));
  const members = new Map<Cluster | undefined, (Box | Cluster)[]>([[undefined, []]]);
  function enrol(member: Box | Cluster, cluster?: Cluster): void {
    if (cluster && !members.has(cluster)) {
      members.set(cluster, []);
      enrol(cluster, cluster.parent);
    }
    members.get(cluster)?.push(member);
  }
  for (const box of boxes) enrol(box, box.cluster);

  let clusters = 0;
  const indented = (lines: string[]) => lines.map((text) => `  ${text}`);
  const linesOf = (cluster?: Cluster): string[] =>
    (members.get(cluster) ?? []).flatMap((member) => {
      if ("kind" in member) return `${ids.get(member)} [${boxAttributes(member, member === focus)}]`;
      const style = 'labeljust=l style="rounded,filled" fillcolor="#7a5af80f" color="#bdb4fe" fontcolor="#5925dc"';
      const head = `subgraph cluster_${clusters++} {`;
      return [head, ...indented([`graph [${label(markup`${line(member.title)}`)} ${style}]`, ...linesOf(member)]), "}"];
    });
  const edges = arrows.map((arrow) => `${ids.get(arrow.from)} -> ${ids.get(arrow.to)} [${arrowAttributes(arrow)}]`);
  return ["digraph model {", ...indented([...DEFAULTS, ...linesOf(), ...edges]), "}", ""].join("\n");
}

const sizeOf = ({ boxes, arrows }: Diagram) => `${plural(boxes.length, "node")} and ${plural(arrows.length, "edge")}`;

/** Undefined if the diagram's extent is over the limit. */
export async function svgOf(diagram: Diagram, maxExtent: number): Promise<string | undefined> {
  if (extentOf(diagram) > maxExtent) return undefined;
  progress("drawing");
  const { Graphviz } = await import("@hpcc-js/wasm-graphviz");
  const svg = (await Graphviz.load()).dot(dotOf(diagram));
  // A title shows under the pointer. Graphviz fills it with an id, where a whole name or fact is of more use.
  const facts = new Map<string, string>();
  const places = new Map(diagram.boxes.map((box, index) => [box, index]));
  for (const { from, to, fact } of diagram.arrows) {
    const key = `n${places.get(from)}&#45;&gt;n${places.get(to)}`;
    if (fact) facts.set(key, [...(facts.has(key) ? [facts.get(key)] : []), describeFact(fact)].join(" and "));
  }
  const titles = new Map([...facts, ...diagram.boxes.map(({ names }, index) => [`n${index}`, names[0]] as const)]);
  return svg
    .slice(svg.indexOf("<svg"))
    .replaceAll(`font-family="${FONT}"`, `font-family="${FONT},DejaVu Sans,sans-serif"`)
    .replace(/<!--.*?-->\n/g, "")
    .replace(/<title>(.*?)<\/title>/g, (_, id) =>
      titles.get(id) ? markup`<title>${titles.get(id)}</title>`.source : "",
    )
    .replace(">", `>\n<title>A graph of ${sizeOf(diagram)}</title>`);
}

const diagramAround = (model: Model, around: string | undefined): Diagram =>
  around === undefined ? diagramOf(model) : neighbourhood(diagramOf(model), around);

/** Draws a model with the facts that it has, so it may be one that analysis refuses. */
export async function drawAnalysed(model: Model, format: "dot" | "svg", around?: string): Promise<string> {
  const diagram = diagramAround(model, around);
  const picture = format === "dot" ? dotOf(diagram) : await svgOf(diagram, MAX_EXTENT);
  if (picture !== undefined) return picture;
  throw new UnsupportedError(
    `a graph of ${sizeOf(diagram)} would take too long to lay out: draw a part of it with --around NODE, or write it as .dot`,
  );
}

function analysedCopy(caller: string, model: Model, options: PictureOptions): Model {
  checkOptions(caller, options, { around: "string" });
  return requireModel(model).clone().analyse();
}

/** The graph in Graphviz's language, with facts on its edges. It may be of any size. */
export const toDot = (model: Model, options: PictureOptions = {}): string =>
  dotOf(diagramAround(analysedCopy("toDot", model, options), options.around));

/** The graph, laid out, with facts on its edges. One that would take too long is refused. */
export const toSvg = async (model: Model, options: PictureOptions = {}): Promise<string> =>
  drawAnalysed(analysedCopy("toSvg", model, options), "svg", options.around);
