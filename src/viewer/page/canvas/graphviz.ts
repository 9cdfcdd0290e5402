/** Lays out plain rectangles with Graphviz's dot. No text of a model reaches it, and like levels share one layout. */
import { startLayoutWorker } from "../../connect/index.ts";
import type { Reply } from "../../protocol.ts";

export interface Point {
  readonly x: number;
  readonly y: number;
}

export interface Extent {
  readonly width: number;
  readonly height: number;
}

export type Rectangle = Point & Extent;

export interface Shape extends Extent {
  /** Holds it in the first row or the last. */
  readonly row?: "source" | "sink";
  /** How far from its left side arrows may be attached, on its top and on its bottom. */
  readonly ports?: readonly number[];
}

export interface Arrow {
  /** Places in the list of shapes. */
  readonly from: number;
  readonly to: number;
  /** Which of the shapes' `ports` it joins. */
  readonly fromPort?: number;
  readonly toPort?: number;
  readonly label?: Extent;
  /** A heavier arrow is kept straighter. */
  readonly weight: number;
}

export interface Route {
  /** A start, and then three points for each cubic curve. */
  readonly points: readonly Point[];
  /** The middle of the label. */
  readonly label?: Point;
}

export interface Layout extends Extent {
  /** The top left corner of each shape. */
  readonly corners: readonly Point[];
  readonly routes: readonly Route[];
}

interface GraphvizJson {
  readonly bb: string;
  readonly objects?: readonly { readonly name: string; readonly pos?: string }[];
  readonly edges?: readonly { readonly id: string; readonly pos?: string; readonly lp?: string }[];
}

const POINTS_PER_INCH = 72;

/** Graphviz holds the sizes of a table's cells in 16 bits. */
const MAX_CELL = 65_535;
const MAX_CACHED = 500;

const cell = (width: number, height: number, port = "") =>
  `<td width="${Math.round(width)}" height="${Math.round(height)}" fixedsize="true"${port && ` port="${port}"`}></td>`;
const table = (cells: string) => `label=<<table border="0" cellspacing="0" cellpadding="0"><tr>${cells}</tr></table>>`;
const hasPorts = ({ ports, width, height }: Shape) => !!ports?.length && Math.max(width, height) < MAX_CELL;
const portName = (x: number) => `p${Math.round(x / 4)}`;

/** A shape with ports is a row of cells, with a thin one at each port. */
function shapeAttributes(shape: Shape): string {
  const { width, height, ports = [] } = shape;
  if (!hasPorts(shape)) return `width=${width / POINTS_PER_INCH} height=${height / POINTS_PER_INCH}`;
  let cells = "";
  let filled = 0;
  for (const x of [...new Set(ports.map((port) => Math.round(port / 4) * 4))].sort((a, b) => a - b)) {
    cells += cell(x - 1 - filled, height) + cell(2, height, portName(x));
    filled = x + 1;
  }
  return `shape=plain fixedsize=false ${table(cells + cell(width - filled, height))}`;
}

function dotOf(shapes: readonly Shape[], arrows: readonly Arrow[]): string {
  const end = (place: number, port: number | undefined, compass: string) =>
    port === undefined ? `n${place}` : `n${place}:${hasPorts(shapes[place]) ? `${portName(port)}:` : ""}${compass}`;
  // Graphviz gives labels rows of their own, by halving the space between rows.
  const hasLabels = arrows.some(({ label }) => label);
  return [
    `digraph { graph [ranksep=${hasLabels ? 0.25 : 0.4} nodesep=0.28 nslimit=8 mclimit=1]`,
    'node [shape=box fixedsize=true label=""] edge [dir=none]',
    ...shapes.map((shape, place) => `n${place} [${shapeAttributes(shape)}]`),
    ...shapes.flatMap(({ row }, place) => (row ? `{ rank=${row} n${place} }` : [])),
    ...arrows.map(({ from, to, fromPort, toPort, label, weight }, id) => {
      const room = label ? table(cell(label.width, label.height)) : "";
      return `${end(from, fromPort, "s")} -> ${end(to, toPort, "n")} [id=${id} weight=${weight} ${room}]`;
    }),
    "}",
  ].join("\n");
}

function readLayout(json: GraphvizJson, shapes: readonly Shape[], arrows: readonly Arrow[]): Layout {
  const [left, bottom, right, top] = json.bb.split(",").map(Number);
  function point(text: string): Point {
    const [x, y] = text.split(",").map(Number);
    return { x: x - left, y: top - y };
  }
  const places = new Map(json.objects?.map(({ name, pos }) => [name, pos]));
  const middles = shapes.map((_, place) => point(places.get(`n${place}`) ?? "0,0"));
  const edges = new Map(json.edges?.map((edge) => [Number(edge.id), edge]));
  const routes = arrows.map(({ from, to }, id): Route => {
    const { pos, lp } = edges.get(id) ?? {};
    // Graphviz now and then fails to route an edge, which is then drawn straight.
    const start = { x: middles[from].x, y: middles[from].y + shapes[from].height / 2 };
    const end = { x: middles[to].x, y: middles[to].y - shapes[to].height / 2 };
    return { points: pos?.split(" ").map(point) ?? [start, start, end, end], label: lp ? point(lp) : undefined };
  });
  const corners = middles.map(({ x, y }, at) => ({ x: x - shapes[at].width / 2, y: y - shapes[at].height / 2 }));
  return { width: right - left, height: top - bottom, corners, routes };
}

let worker: Worker | undefined;
const waiting: ((reply: Reply<string>) => void)[] = [];
const layouts = new Map<string, Promise<Layout>>();

/** Starts loading Graphviz, if that has not begun. */
export function layoutWorker(): Worker {
  if (worker) return worker;
  worker = startLayoutWorker();
  worker.onmessage = ({ data }: MessageEvent<Reply<string>>) => waiting.shift()?.(data);
  worker.onerror = ({ message }) => {
    worker = undefined;
    for (const answer of waiting.splice(0)) answer({ error: message || "its worker did not start" });
  };
  return worker;
}

export function layOut(shapes: readonly Shape[], arrows: readonly Arrow[]): Promise<Layout> {
  const dot = dotOf(shapes, arrows);
  let layout = layouts.get(dot);
  if (!layout) {
    layoutWorker().postMessage(dot);
    layout = new Promise<Reply<string>>((answer) => waiting.push(answer)).then((reply) => {
      if ("answer" in reply) return readLayout(JSON.parse(reply.answer), shapes, arrows);
      layouts.delete(dot);
      throw new Error(`Graphviz could not lay out the graph: ${reply.error}`);
    });
    if (layouts.size >= MAX_CACHED) layouts.clear();
    layouts.set(dot, layout);
  }
  return layout;
}
