/** A scene as SVG. Colours and the selection are put on afterwards, as they change without a new layout. */
import { svg } from "../dom.ts";
import { type Box, descendantsOf } from "../graph/box.ts";
import type { Edge } from "../graph/levels.ts";
import { type Caption, lineHeight, PADDING, SIGN_WIDTH } from "./captions.ts";
import type { Point, Rectangle } from "./graphviz.ts";
import type { PlacedBox, PlacedEdge, Scene } from "./scene.ts";

export interface DrawnBox {
  readonly element: SVGGElement;
  /** Where it is in the whole drawing. */
  readonly area: Rectangle;
  readonly isOpen: boolean;
}

export interface Actions {
  press(box: Box): void;
  /** Goes to the far end of a line. */
  follow(box: Box): void;
  /** The text to show under the pointer. */
  describe(edge: Edge): string;
}

const ARROWHEAD = { length: 7, halfWidth: 3.2 };

const pair = ({ x, y }: Point) => `${x.toFixed(1)},${y.toFixed(1)}`;
const translation = (point: Point) => `translate(${pair(point)})`;

function texts({ lines }: Caption, x: number, top: number): SVGTextElement[] {
  let y = top;
  return lines.map((line) => {
    y += lineHeight(line);
    const lead = line.lead !== undefined && svg("tspan", { class: "lead" }, `${line.lead} `);
    return svg("text", { class: line.style, x, y: y - 0.26 * lineHeight(line) }, lead, line.text);
  });
}

function arrowhead(points: readonly Point[]): SVGPathElement {
  const tip = points[points.length - 1];
  const before = points.findLast(({ x, y }) => Math.hypot(x - tip.x, y - tip.y) > 4) ?? { x: tip.x, y: tip.y - 1 };
  const degrees = (Math.atan2(tip.y - before.y, tip.x - before.x) * 180) / Math.PI;
  const { length, halfWidth } = ARROWHEAD;
  const d = `M0,0L${-length},${halfWidth}V${-halfWidth}z`;
  return svg("path", { class: "head", d, transform: `${translation(tip)} rotate(${degrees.toFixed(0)})` });
}

export class Drawing {
  readonly element: SVGGElement;
  /** In reading order: each open box comes before its contents. */
  readonly boxes = new Map<Box, DrawnBox>();
  readonly edges = new Map<Edge, SVGGElement>();

  constructor(
    readonly scene: Scene,
    private readonly actions: Actions,
  ) {
    this.element = svg("g", {}, this.#contents(scene, { x: 0, y: 0 }));
  }

  #contents({ boxes, tags, edges }: Scene, origin: Point): SVGElement[] {
    const drawnTags = tags.map(({ gate, caption, ...area }) => {
      const [link] = gate.links;
      const click = () => this.actions.follow(gate.kind === "entry" ? link.from : link.to);
      return svg(
        "g",
        { class: "gate", transform: translation(area), click },
        svg("rect", { width: area.width, height: area.height, rx: area.height / 2 }),
        texts(caption, area.width / 2, 3),
      );
    });
    const labels = edges.flatMap(({ label }) =>
      label ? texts(label.caption, label.x - label.caption.width / 2 + 6, label.y - label.caption.height / 2) : [],
    );
    return [
      svg(
        "g",
        { "aria-hidden": true },
        edges.map((edge) => this.#edge(edge)),
        svg("g", { class: "labels" }, labels),
        drawnTags,
      ),
      ...boxes.map((box) => this.#box(box, origin)),
    ];
  }

  #edge({ edge, points, isMinor, continues }: PlacedEdge): SVGGElement {
    const d = `M${pair(points[0])}C${points.slice(1).map(pair).join(" ")}`;
    const element = svg(
      "g",
      { class: isMinor ? "edge minor" : "edge", click: () => this.actions.follow(edge.links[0].from) },
      svg("title", {}, this.actions.describe(edge)),
      svg("path", { class: "reach", d }),
      svg("path", { class: "line", d }),
      !continues && arrowhead(points),
    );
    this.edges.set(edge, element);
    return element;
  }

  #box({ box, caption, inside, x, y, width, height }: PlacedBox, origin: Point): SVGElement {
    const area = { x: origin.x + x, y: origin.y + y, width, height };
    const canOpen = box.children.length > 0;
    const isPort = ["input", "output", "capture", "ports"].includes(box.kind);
    const isFaulty = (inside ? [box] : descendantsOf(box)).some(
      ({ node }) => node?.fault || node?.role === "unreadable",
    );
    const rx = isPort && !inside ? 14 : 7;
    const element = svg("g", {
      id: `box-${this.boxes.size}`,
      class: `box ${box.kind}${inside ? " open" : ""}${canOpen ? " group" : ""}${isFaulty ? " faulty" : ""}`,
      role: "button",
      "aria-label": [box.title, box.node?.name === box.title ? "" : box.node?.name].join(" ").trim(),
      "aria-expanded": canOpen && String(inside !== undefined),
      // The second click of a double click would close what the first has opened.
      click: (event) => (event instanceof MouseEvent && event.detail > 1 ? undefined : this.actions.press(box)),
    });
    this.boxes.set(box, { element, area, isOpen: inside !== undefined });

    const sign = inside ? "M0,-2l4,4l4,-4" : "M2,-4l4,4l-4,4";
    const heading = `M0,${caption.height}V${rx}q0,${-rx} ${rx},${-rx}H${width - rx}q${rx},0 ${rx},${rx}V${caption.height}z`;
    element.append(svg("title", {}, box.node?.name ?? box.title));
    if (canOpen && !inside) element.append(svg("rect", { class: "stack", x: 3, y: 3, width, height, rx }));
    element.append(
      inside ? svg("path", { class: "face", d: heading }) : svg("rect", { class: "face", width, height, rx }),
      svg("rect", { class: "outline", width, height, rx }),
      ...texts(caption, PADDING.x + (canOpen ? SIGN_WIDTH - 3 : 0), PADDING.y),
    );
    if (canOpen) element.append(svg("path", { class: "sign", d: sign, transform: translation({ x: 10, y: 15 }) }));

    // The heading covers the lines that pass under it, so it is drawn last.
    const floor = inside && svg("rect", { class: "floor", width, height, rx });
    return svg("g", { transform: translation({ x, y }) }, floor, inside && this.#contents(inside, area), element);
  }
}
