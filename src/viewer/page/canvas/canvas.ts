/** The picture of the graph. It lays out again when what is open changes, and follows the selection. */
import { type Colouring, colouringOf } from "../colouring.ts";
import { html, iconButton, messageOf, svg } from "../dom.ts";
import { ancestorsOf, type Box, closedIn } from "../graph/box.ts";
import type { Edge } from "../graph/levels.ts";
import { legendPanel } from "../panels/legend.ts";
import type { Sizes } from "../sizes.ts";
import type { State, View } from "../state.ts";
import { Camera } from "./camera.ts";
import { Captions } from "./captions.ts";
import { Drawing } from "./drawing.ts";
import { followGestures } from "./gestures.ts";
import type { Point, Rectangle } from "./graphviz.ts";
import { followKeys, KEY_HELP, ZOOM_STEP } from "./keys.ts";
import { type Staging, sceneOf } from "./scene.ts";

const MAX_DESCRIBED = 12;

/** A graph that is wider than the screen starts centred on this many of its topmost boxes. */
const FIRST_BOXES = 7;

/** What is to be drawn. */
interface Subject extends Staging {
  readonly view: View;
  readonly sizes: Sizes;
}

const topMiddle = ({ x, y, width }: Rectangle): Point => ({ x: x + width / 2, y });

export class Canvas {
  readonly element: HTMLElement;
  readonly #layer = svg("g");
  readonly #screen: SVGSVGElement;
  readonly #camera: Camera;
  readonly #status = html("p", { class: "status", role: "status" });
  readonly #legend: ReturnType<typeof legendPanel>;
  /** What was last sent to be laid out. */
  #wanted?: Subject;
  #shown?: Subject & { readonly drawing: Drawing };
  #colouring?: Colouring;
  #reveals = 0;

  /** The signal ends its listening to the page's keys. */
  constructor(
    private readonly state: State,
    signal: AbortSignal,
  ) {
    this.#screen = svg(
      "svg",
      {
        class: "graph",
        tabindex: 0,
        role: "application",
        "aria-label": `Graph. ${KEY_HELP}`,
        click: ({ target }) => target instanceof Element && !target.closest(".box, .gate, .edge") && state.select(),
      },
      this.#layer,
    );
    const camera = new Camera(this.#screen, this.#layer);
    this.#camera = camera;
    this.#legend = legendPanel(state);
    const zoom = html(
      "div",
      { class: "zoom floating" },
      iconButton("plus", "Zoom in", () => camera.zoom(ZOOM_STEP)),
      iconButton("minus", "Zoom out", () => camera.zoom(1 / ZOOM_STEP)),
      iconButton("fit", "Fit the whole graph", () => camera.fit()),
      iconButton("fold", "Back to the overview", () => state.fold()),
    );
    this.element = html("div", { class: "canvas" }, this.#screen, this.#status, this.#legend.element, zoom);
    followGestures(this.#screen, camera);
    const commands = {
      step: (by: number) => this.#step(by),
      press: () => state.selectedBox && this.#press(state.selectedBox),
      clear: () => state.select(),
      home: () => this.#showStart(),
    };
    followKeys(this.#screen, camera, commands, signal);
    // On a phone, the details take room from the graph when they slide up.
    new ResizeObserver(() => {
      const drawn = this.#drawnSelection;
      if (drawn && !drawn.isOpen) camera.keepInSight(drawn.area);
    }).observe(this.element);
    state.watch(() => this.#update());
  }

  focus(): void {
    this.#screen.focus();
  }

  get #drawnSelection() {
    const box = this.state.selectedBox;
    return box && this.#shown?.drawing.boxes.get(box);
  }

  #setStatus(text: string, isBusy: boolean): void {
    this.#status.textContent = text;
    this.element.setAttribute("aria-busy", String(isBusy));
  }

  #update(): void {
    const { view, sizes, side } = this.state;
    const wanted = this.#wanted;
    if (!view) {
      const { error } = this.state.modelOf(side);
      this.#wanted = undefined;
      this.#shown = undefined;
      this.#layer.replaceChildren();
      this.#legend.show();
      this.#setStatus(error ?? (side === "optimized" ? "Optimising…" : "Comparing…"), error === undefined);
      return;
    }
    const { open, outline } = view;
    const closed = closedIn(outline.root, open);
    const colouring = colouringOf(this.state, outline, closed);
    const badges = new Map(closed.map((box) => [box, colouring.paint(box)?.badge]));
    this.#colouring = colouring;
    const hasSameFacts = wanted?.view === view && wanted.sizes === sizes;
    if (!hasSameFacts || wanted.open !== open || closed.some((box) => wanted.badges.get(box) !== badges.get(box))) {
      const captions = hasSameFacts ? wanted.captions : new Captions(outline.index, sizes);
      void this.#draw({ view, open, sizes, captions, badges });
    } else if (this.#shown?.badges === wanted.badges) this.#decorate();
  }

  async #draw(subject: Subject): Promise<void> {
    this.#wanted = subject;
    this.#setStatus("Laying out…", true);
    try {
      const scene = await sceneOf(subject.view.outline.root, subject);
      if (this.#wanted !== subject) return;
      const drawing = new Drawing(scene, {
        press: (box) => this.#press(box),
        follow: (box) => this.state.goTo(box.key),
        describe: (edge) => describeEdge(edge, subject),
      });
      this.#replace({ ...subject, drawing });
      this.#setStatus(scene.boxes.length === 0 ? "This graph has no nodes." : "", false);
      this.state.askAhead();
    } catch (error) {
      if (this.#wanted === subject) this.#setStatus(messageOf(error), false);
    }
  }

  /** Shows a new drawing, with the box that the user is attending to where it was on the screen. */
  #replace(next: Subject & { readonly drawing: Drawing }): void {
    const camera = this.#camera;
    const before = this.#shown?.view === next.view ? this.#shown : undefined;
    const anchor = before && this.#anchor(before.drawing, next.drawing, before.open !== next.open);
    this.#shown = next;
    this.#layer.replaceChildren(next.drawing.element);
    camera.content = next.drawing.scene;
    const was = anchor && before?.drawing.boxes.get(anchor);
    const now = anchor && next.drawing.boxes.get(anchor);
    if (was && now) {
      camera.put(topMiddle(now.area), camera.toScreen(topMiddle(was.area)));
      // An open box may be far wider than the screen. Its title must not leave it, nor the box that it closes into.
      const { width, height } = now.isOpen ? { width: 0, height: 0 } : now.area;
      if (was.isOpen !== now.isOpen) camera.keepInSight({ ...now.area, width, height });
    } else this.#showStart();
    this.#decorate();
  }

  /** The selected box, which may have just been opened or closed, or else the one nearest to the middle of the screen. */
  #anchor(before: Drawing, after: Drawing, wasToggled: boolean): Box | undefined {
    const selected = this.state.selectedBox;
    const isInBoth = (box: Box) => before.boxes.has(box) && after.boxes.has(box);
    const area = selected && before.boxes.get(selected)?.area;
    const isInSight = area !== undefined && this.#camera.shows(area);
    if (selected && (wasToggled || isInSight)) return [selected, ...ancestorsOf(selected)].find(isInBoth);
    const { middle } = this.#camera;
    const distances = [...before.boxes].flatMap(([box, { area }]) => {
      const { x, y } = this.#camera.toScreen(topMiddle(area));
      return isInBoth(box) ? [{ box, distance: Math.hypot(x - middle.x, y - middle.y) }] : [];
    });
    return distances.sort((a, b) => a.distance - b.distance)[0]?.box;
  }

  #showStart(): void {
    const closed = [...(this.#shown?.drawing.boxes.values() ?? [])].filter(({ isOpen }) => !isOpen);
    const topmost = closed
      .map(({ area }) => topMiddle(area))
      .sort((a, b) => a.y - b.y)
      .slice(0, FIRST_BOXES);
    this.#camera.start(topmost.map(({ x }) => x).sort((a, b) => a - b)[topmost.length >> 1] ?? 0);
  }

  /** Puts on the colours and the selection. */
  #decorate(): void {
    const colouring = this.#colouring;
    if (!this.#shown || !colouring) return;
    const { drawing, captions } = this.#shown;
    const selected = this.state.selectedBox;
    paint(drawing, colouring, selected);
    const words = new Set(
      [...drawing.element.querySelectorAll("text")].flatMap(({ textContent }) => textContent?.match(/\w+/g) ?? []),
    );
    this.#legend.show(
      colouring.legend,
      captions.legend.filter(([short]) => words.has(short)),
    );

    const drawn = this.#drawnSelection;
    this.#screen.setAttribute("aria-activedescendant", drawn?.element.id ?? "");
    if (this.#reveals === this.state.reveals) return;
    this.#reveals = this.state.reveals;
    if (drawn) this.#camera.reveal(drawn.area);
    else this.#showStart();
  }

  #press(box: Box): void {
    if (box.children.length > 0) this.state.toggle(box);
    else this.state.select(box.key);
  }

  #step(by: number): void {
    const boxes = [...(this.#shown?.drawing.boxes.keys() ?? [])];
    const selected = this.state.selectedBox;
    const next = boxes[selected ? boxes.indexOf(selected) + by : 0];
    if (next) this.state.goTo(next.key);
  }
}

function describeEdge(edge: Edge, { captions, sizes }: Subject): string {
  const lines = captions.tensorsOf(edge).map(({ name, fact }) => `${name}: ${sizes.fact(fact)}`);
  return [...lines.slice(0, MAX_DESCRIBED), ...(lines.length > MAX_DESCRIBED ? ["…"] : [])].join("\n");
}

function paint(drawing: Drawing, colouring: Colouring, selected: Box | undefined): void {
  for (const [box, { element, isOpen }] of drawing.boxes) {
    const { colour = "", strength = "" } = (isOpen && !box.node ? undefined : colouring.paint(box)) ?? {};
    element.style.setProperty("--colour", colour);
    element.style.setProperty("--strength", strength);
    element.classList.toggle("selected", box === selected);
  }
  for (const [{ from, to, links }, element] of drawing.edges) {
    const ends = [from, to, ...links.flatMap((link) => [link.from, link.to])];
    element.classList.toggle("selected", selected !== undefined && ends.includes(selected));
  }
}
