/** A graph's picture, as DOT or as SVG. Graphviz is loaded on demand, as most runs draw nothing. */
import { host } from "#host";
import * as D from "../dims/index.ts";
import { UnsupportedError } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import { type Model, requireModel } from "../graph/model.ts";
import { checkOptions } from "../options.ts";
import { progress } from "../progress.ts";
import { type Arrow, type Box, type Cluster, type Diagram, diagramOf, extentOf, neighbourhood } from "./diagram.ts";
import { describeFact } from "./facts.ts";
import { abbreviateNames, abbreviateSizes, cutMiddle } from "./labels.ts";
import { type Markup, markup } from "./markup.ts";
import { plural } from "./text.ts";

export interface PictureOptions {
  /** Draws only what is near this node, or near the node that gives this tensor. */
  readonly around?: string;
}

const MAX_CONSTANTS = 5;

/** A legend of more lines goes below the graph, which it would otherwise push out of sight. */
const MAX_LEGEND_ABOVE = 12;
const MAX_LEGEND_ENTRY = 600;

/** Beyond this extent, layout takes more than some seconds. */
const MAX_EXTENT = 18_000;

/** The extent only estimates the time, so a layout is also stopped after this long. */
const MAX_LAYOUT_MILLISECONDS = 8000;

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
const isLayer = ({ kind, constants }: Box) =>
  kind === "op" && constants.some((fact) => /^b?float\w+\[\d/.test(Fact.format(fact)));

const DEFAULTS = [
  `graph [fontname="${FONT}" fontsize=10 ranksep=0.22 nodesep=0.3 pad=0.15 nslimit=4 mclimit=0.5]`,
  `node [fontname="${FONT}" fontsize=11 shape=box style="rounded,filled" margin="0.12,0.03" height=0.3 fontcolor="#101828"]`,
  `edge [fontname="${FONT}" fontsize=9 arrowsize=0.6 color="#98a2b3" fontcolor="${GREY}"]`,
];

/** Graphviz reads `\N` as a node's id even in a label of markup, and refuses an element with no text. */
const label = ({ source }: Markup) => `label=<${source.replaceAll("\\", "\\\\")}>`;
const line = (text: string) => text || " ";

/** How one picture writes names and facts, and what its abbreviations stand for. */
function labelsOf({ boxes, arrows }: Diagram) {
  const names = abbreviateNames(boxes.flatMap((box) => box.names.slice(0, 1)));
  const facts = [...arrows.flatMap(({ fact }) => fact ?? []), ...boxes.flatMap(({ constants }) => constants)];
  const dims = new Set<D.Dim>();
  const collect = (dim: D.Dim) => {
    dims.add(dim);
    return "";
  };
  for (const fact of facts) describeFact(fact, collect);
  const sizes = abbreviateSizes([...dims].map(D.format));
  return {
    name: names.short,
    fact: (fact: Fact) => describeFact(fact, (dim) => sizes.short(D.format(dim))),
    legend: [...names.legend, ...sizes.legend],
  };
}

type Labels = ReturnType<typeof labelsOf>;

function legendLines({ legend }: Labels): string[] {
  const rows = legend.flatMap(([short, full]) => {
    const wrapped = cutMiddle(full, MAX_LEGEND_ENTRY).match(/.{1,72}(?: |$)|.{1,72}/gsu) ?? [];
    return wrapped.map((text, row) => (row === 0 ? `${short} = ${text}` : `    ${text}`));
  });
  if (rows.length === 0) return [];
  const text = label(markup`${rows.map((row) => markup`${row}<br align="left"/>`)} `);
  return [`graph [${text} labeljust=l labelloc=${rows.length > MAX_LEGEND_ABOVE ? "b" : "t"} fontcolor="${GREY}"]`];
}

function boxAttributes(box: Box, isFocus: boolean, labels: Labels): string {
  const { kind, title, names, constants } = box;
  const hidden = constants.length - MAX_CONSTANTS;
  const small = (text: string, colour: string) =>
    markup`<tr><td><font point-size="9" color="${colour}">${line(text)}</font></td></tr>`;
  const name = names.length > 0 && names[0] !== title && small(labels.name(names[0]), GREY);
  const details = [
    ...constants.slice(0, MAX_CONSTANTS).map(labels.fact),
    ...(hidden > 0 ? [`and ${hidden} more`] : []),
  ];
  const heading = title === names[0] ? labels.name(title) : cutMiddle(title);
  const rows = [markup`<tr><td><b>${line(heading)}</b></td></tr>`, name, details.map((text) => small(text, "#344e86"))];
  const text = markup`<table border="0" cellpadding="0" cellspacing="2">${rows}</table>`;
  return `${label(text)} ${isLayer(box) ? LAYER : STYLES[kind]}${isFocus ? ' color="#f79009" penwidth=2.5' : ""}`;
}

function arrowAttributes({ fact }: Arrow, labels: Labels): string {
  if (!fact) return "style=dashed";
  const colour = Fact.isComplete(fact) ? "" : ` color="${AMBER}" fontcolor="${AMBER}"`;
  return label(markup`  ${labels.fact(fact)}`) + colour;
}

function dotOf(diagram: Diagram): string {
  const { boxes, arrows, focus } = diagram;
  const labels = labelsOf(diagram);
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
      if ("kind" in member) return `${ids.get(member)} [${boxAttributes(member, member === focus, labels)}]`;
      const style = 'labeljust=l style="rounded,filled" fillcolor="#7a5af80f" color="#bdb4fe" fontcolor="#5925dc"';
      const head = `subgraph cluster_${clusters++} {`;
      return [
        head,
        ...indented([`graph [${label(markup`${cutMiddle(member.title)}`)} ${style}]`, ...linesOf(member)]),
        "}",
      ];
    });
  const edges = arrows.map(
    (arrow) => `${ids.get(arrow.from)} -> ${ids.get(arrow.to)} [${arrowAttributes(arrow, labels)}]`,
  );
  return ["digraph model {", ...indented([...DEFAULTS, ...linesOf(), ...edges, ...legendLines(labels)]), "}", ""].join(
    "\n",
  );
}

const sizeOf = ({ boxes, arrows }: Diagram) => `${plural(boxes.length, "node")} and ${plural(arrows.length, "edge")}`;

/** Undefined if the diagram's extent is over the limit, or its layout takes too long. */
export async function svgOf(diagram: Diagram, maxExtent: number): Promise<string | undefined> {
  if (extentOf(diagram) > maxExtent) return undefined;
  progress("drawing");
  const { Graphviz } = await import("@hpcc-js/wasm-graphviz");
  const graphviz = await Graphviz.load();
  const dot = dotOf(diagram);
  const svg = host.withinTime(MAX_LAYOUT_MILLISECONDS, () => graphviz.dot(dot));
  if (svg === undefined) {
    // Graphviz was stopped midway, so its memory is in no state to be used again.
    Graphviz.unload();
    return undefined;
  }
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

const diagramAround = (model: Model, around: string | undefined, hint?: string): Diagram =>
  around === undefined ? diagramOf(model) : neighbourhood(diagramOf(model), around, hint);

async function svgOrRefusal(diagram: Diagram, advice: string): Promise<string> {
  const svg = await svgOf(diagram, MAX_EXTENT);
  if (svg !== undefined) return svg;
  throw new UnsupportedError(`a graph of ${sizeOf(diagram)} would take too long to lay out: ${advice}`);
}

/** For the command. It draws a model with the facts that it has, so it may be one that analysis refuses. */
export async function drawAnalysed(model: Model, format: "dot" | "svg", around?: string): Promise<string> {
  const diagram = diagramAround(model, around, "; --facts lists them");
  if (format === "dot") return dotOf(diagram);
  return svgOrRefusal(diagram, "explore it with tgc view, draw a part of it with --around NODE, or write it as .dot");
}

function diagramFor(caller: string, model: Model, options: PictureOptions): Diagram {
  checkOptions(caller, options, { around: "string" });
  return diagramAround(requireModel(model).clone().analyse(), options.around);
}

/** The graph in Graphviz's language, with facts on its edges. It may be of any size. */
export const toDot = (model: Model, options: PictureOptions = {}): string => dotOf(diagramFor("toDot", model, options));

/** The graph, laid out, with facts on its edges. One that would take too long is refused. */
export const toSvg = async (model: Model, options: PictureOptions = {}): Promise<string> =>
  svgOrRefusal(diagramFor("toSvg", model, options), "draw a part of it with the option `around`, or use toDot");
