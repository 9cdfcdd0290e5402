/** Places what is open. Each open box is laid out by itself, and is then one rectangle in the level around it. */
import type { Box } from "../graph/box.ts";
import { type Edge, type End, type Gate, levelOf } from "../graph/levels.ts";
import type { Caption, Captions } from "./captions.ts";
import { type Extent, type Layout, layOut, type Point, type Rectangle, type Shape } from "./graphviz.ts";

export interface PlacedBox extends Rectangle {
  readonly box: Box;
  readonly caption: Caption;
  /** Present if the box is open. */
  readonly inside?: Scene;
}

export interface PlacedTag extends Rectangle {
  readonly gate: Gate;
  readonly caption: Caption;
}

export interface PlacedEdge {
  readonly edge: Edge;
  readonly points: readonly Point[];
  readonly label?: Point & { readonly caption: Caption };
  /** It carries only sizes or constants. */
  readonly isMinor: boolean;
  /** It goes on in another level, and so has no arrowhead. */
  readonly continues: boolean;
}

/** The contents of an open box, measured from that box's top left corner. */
export interface Scene extends Extent {
  readonly boxes: readonly PlacedBox[];
  readonly tags: readonly PlacedTag[];
  readonly edges: readonly PlacedEdge[];
  /** How far from the left each line from outside meets the box. */
  readonly gates: ReadonlyMap<Gate, number>;
}

const MARGIN = 16;
const GAP = 10;

/** Boxes without edges would make one endless row. More than this many are set in a grid. */
const MAX_ROW = 4;

function grid(shapes: readonly Shape[]): Layout {
  const columns = shapes.length > 3 * MAX_ROW ? MAX_ROW : 2;
  const width = Math.max(...shapes.map((shape) => shape.width)) + GAP;
  const corners: Point[] = [];
  let y = 0;
  for (let first = 0; first < shapes.length; first += columns) {
    const row = shapes.slice(first, first + columns);
    corners.push(...row.map((_, column) => ({ x: column * width, y })));
    y += Math.max(...row.map(({ height }) => height)) + GAP;
  }
  return { width: columns * width - GAP, height: y - GAP, corners, routes: [] };
}

/** A straight piece of a route, as a cubic curve. */
const straightTo = (from: Point, to: Point) => [from, to, to];

/** What a scene depends on. */
export interface Staging {
  readonly open: ReadonlySet<Box>;
  readonly captions: Captions;
  /** The line that the colouring adds to a closed box. */
  readonly badges: ReadonlyMap<Box, string | undefined>;
}

export async function sceneOf(box: Box, staging: Staging): Promise<Scene> {
  const { open, captions, badges } = staging;
  const level = levelOf(box);
  const hidden = level.edges.filter(({ isHidden }) => isHidden);
  const drawn = level.edges.filter(({ isHidden }) => !isHidden);
  const children = await Promise.all(
    box.children.map(async (child) => {
      const inside = open.has(child) ? await sceneOf(child, staging) : undefined;
      const caption = inside ? captions.ofFrame(child) : captions.ofBox(child, hidden, badges.get(child));
      const { width, height } = inside ?? caption;
      return { box: child, caption, inside, width, height, ports: inside && [...inside.gates.values()] };
    }),
  );
  const gates = level.gates.map((gate) => ({ gate, caption: gate.isTag ? captions.ofGate(gate) : undefined }));
  const gateShapes = gates.map(
    ({ gate, caption }): Shape => caption ?? { width: 2, height: 2, row: gate.kind === "entry" ? "source" : "sink" },
  );
  const shapes: Shape[] = [...children, ...gateShapes];
  const places = new Map<End, number>([...box.children, ...level.gates].map((end, place) => [end, place]));

  // A tensor's shape is written on the first of its edges only.
  const labelled = new Set<string>();
  const arrows = drawn.map((edge) => {
    const from = places.get(edge.from) ?? 0;
    const to = places.get(edge.to) ?? 0;
    const tensors = captions.tensorsOf(edge);
    const label = labelled.has(tensors[0]?.id) ? undefined : captions.ofEdge(edge);
    if (label) labelled.add(tensors[0].id);
    const isMinor = tensors.every(({ fact }) => fact.values || fact.isConstant);
    const fromPort = edge.exit && children[from].inside?.gates.get(edge.exit);
    const toPort = edge.entry && children[to].inside?.gates.get(edge.entry);
    return { from, to, fromPort, toPort, label, isMinor, weight: isMinor ? 1 : 12 };
  });
  const layout = drawn.length === 0 && shapes.length > MAX_ROW ? grid(shapes) : await layOut(shapes, arrows);

  // A row of gates brings its own gap, which stands in for the margin.
  const marginBeside = (row: Shape["row"]) => (shapes.some((shape) => shape.row === row) ? -2 : MARGIN);
  const heading = box.parent ? captions.ofFrame(box) : { width: 0, height: 0 };
  const width = Math.ceil(Math.max(layout.width + 2 * MARGIN, heading.width));
  const top = heading.height + marginBeside("source");
  const height = Math.ceil(top + layout.height + marginBeside("sink"));
  const moved = ({ x, y }: Point): Point => ({ x: x + (width - layout.width) / 2, y: y + top });
  const corners = layout.corners.map(moved);

  const edges = arrows.map(({ from, to, fromPort, toPort, label, isMinor }, at): PlacedEdge => {
    const route = layout.routes[at];
    const points = route.points.map(moved);
    // Each line must meet the one that continues it in the next level.
    if (fromPort !== undefined) points[0] = { x: corners[from].x + fromPort, y: corners[from].y + shapes[from].height };
    if (toPort !== undefined) points[points.length - 1] = { x: corners[to].x + toPort, y: corners[to].y };
    if (shapes[from].row) {
      const start = { x: corners[from].x + 1, y: 0 };
      points.splice(0, 1, start, ...straightTo(start, { x: start.x, y: points[0].y }));
    }
    if (shapes[to].row) {
      const end = { x: corners[to].x + 1, y: height };
      const last = { x: end.x, y: points[points.length - 1].y };
      points.splice(-1, 1, last, ...straightTo(last, end));
    }
    return {
      edge: drawn[at],
      points,
      label: label && route.label && { ...moved(route.label), caption: label },
      isMinor,
      continues: toPort !== undefined || shapes[to].row !== undefined,
    };
  });
  const placedGates = gates.map((gate, at) => ({ ...gate, ...corners[children.length + at] }));
  return {
    width,
    height,
    boxes: children.map((child, at) => ({ ...child, ...corners[at] })),
    tags: placedGates.flatMap(({ caption, ...gate }) => (caption ? [{ ...gate, ...caption, caption }] : [])),
    edges,
    gates: new Map(placedGates.flatMap(({ gate, x }) => (gate.isTag ? [] : [[gate, x + 1]]))),
  };
}
