/** Which part of the drawing is on the screen, and how large. */
import type { Extent, Point, Rectangle } from "./graphviz.ts";

const MAX_SCALE = 4;

/** The smallest text, of 11 px, is still easy to read at this scale. */
const READABLE_SCALE = 0.92;

/** The room that the controls over the drawing take. */
const INSET = { top: 60, bottom: 56, side: 12 };

const clamp = (value: number, low: number, high: number) => Math.min(Math.max(value, low), high);

export class Camera {
  /** Where the drawing's top left corner is on the screen. */
  x = 0;
  y = 0;
  scale = 1;
  content: Extent = { width: 1, height: 1 };

  constructor(
    private readonly screen: Element,
    private readonly layer: SVGElement,
  ) {}

  /** The part of the screen that no control covers. */
  get #frame(): Rectangle {
    const width = Math.max(this.screen.clientWidth - 2 * INSET.side, 1);
    const height = Math.max(this.screen.clientHeight - INSET.top - INSET.bottom, 1);
    return { x: INSET.side, y: INSET.top, width, height };
  }

  get middle(): Point {
    const { x, y, width, height } = this.#frame;
    return { x: x + width / 2, y: y + height / 2 };
  }

  get #fittingScale(): number {
    return Math.min(this.#frame.width / this.content.width, this.#frame.height / this.content.height);
  }

  toScreen({ x, y }: Point): Point {
    return { x: this.x + x * this.scale, y: this.y + y * this.scale };
  }

  /** Puts a point of the drawing at a point of the screen, though never so that all of the drawing is out of sight. */
  put(point: Point, at: Point, scale = this.scale): void {
    const { x, y, width, height } = this.#frame;
    const kept = 40;
    this.scale = scale;
    this.x = clamp(at.x - point.x * scale, x + kept - this.content.width * scale, x + width - kept);
    this.y = clamp(at.y - point.y * scale, y + kept - this.content.height * scale, y + height - kept);
    this.layer.setAttribute("transform", `translate(${this.x},${this.y}) scale(${scale})`);
  }

  pan(dx: number, dy: number): void {
    this.put({ x: 0, y: 0 }, { x: this.x + dx, y: this.y + dy });
  }

  /** Zooms about a point of the screen. */
  zoom(factor: number, at = this.middle): void {
    const point = { x: (at.x - this.x) / this.scale, y: (at.y - this.y) / this.scale };
    this.put(point, at, clamp(this.scale * factor, Math.min(this.#fittingScale, 0.25, this.scale), MAX_SCALE));
  }

  fit(): void {
    const { width, height } = this.content;
    this.put({ x: width / 2, y: height / 2 }, this.middle, Math.min(this.#fittingScale, 1.2));
  }

  /** Shows all of the drawing if it is readable so, and otherwise its top, around `x` if it is too wide. */
  start(x: number): void {
    if (this.#fittingScale >= READABLE_SCALE) {
      this.fit();
      return;
    }
    const scale = clamp(this.#frame.width / this.content.width, READABLE_SCALE, 1);
    const isTooWide = this.content.width * scale > this.#frame.width;

    const half = this.#frame.width / scale / 2;
    const within = isTooWide ? clamp(x, half, this.content.width - half) : this.content.width / 2;
    this.put({ x: within, y: 0 }, { x: this.middle.x, y: INSET.top - 12 }, scale);
  }

  /** Brings an area into view at a readable size. Of one that is too tall, it shows the top. */
  reveal(area: Rectangle): void {
    if (this.scale >= READABLE_SCALE && this.shows(area)) return;
    const frame = this.#frame;
    const scale = clamp(this.scale, 1, 1.5);
    const x = area.x + Math.min(area.width, frame.width / scale) / 2;
    const y = area.y + Math.min(area.height, frame.height / scale) / 2;
    this.put({ x, y }, this.middle, scale);
  }

  /** Moves as little as it must for an area to be in sight. */
  keepInSight(area: Rectangle): void {
    const frame = this.#frame;
    const { x, y } = this.toScreen(area);
    const within = (start: number, size: number, low: number, room: number) =>
      Math.max(Math.min(start, low + room - size * this.scale), low);
    this.put(area, {
      x: within(x, area.width, frame.x, frame.width),
      y: within(y, area.height, frame.y, frame.height),
    });
  }

  shows(area: Rectangle): boolean {
    const frame = this.#frame;
    const { x, y } = this.toScreen(area);
    const right = x + area.width * this.scale;
    const bottom = y + area.height * this.scale;
    return x >= frame.x && y >= frame.y && right <= frame.x + frame.width && bottom <= frame.y + frame.height;
  }
}
