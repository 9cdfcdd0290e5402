/** What the user is looking at. Each part of the page draws itself from this, and changes it only by its methods. */
import type { Answer, ModelData, NodeId, Side, Source } from "../protocol.ts";
import { Answers, type Asked } from "./answers.ts";
import { ancestorsOf, type Box } from "./graph/box.ts";
import { Outline } from "./graph/outline.ts";
import { Sizes } from "./sizes.ts";

export type ColourBy = "family" | "flops" | "memory" | "time" | "kernel" | "optimize" | "diff";

const MAX_BYTES_AHEAD = 50e6;
const MAX_NODES_AHEAD = 1500;

/** One of the models, as far as it has been opened. */
export interface View {
  readonly outline: Outline;
  /** Replaced at each change. */
  open: ReadonlySet<Box>;
}

export class State {
  readonly answers: Answers;
  readonly model: ModelData;
  readonly secondFile?: string;
  side: Side = "first";
  colourBy: ColourBy;
  /** The sizes at which times were last asked for. */
  timedAt?: Sizes;
  /** The id of a node, or the key of a box that has none. */
  selected?: string;
  /** Counts the requests to bring the selection into view. */
  reveals = 0;
  readonly #views = new Map<ModelData, View>();
  #set: ReadonlyMap<string, number> = new Map();
  readonly #sizes = new Map<ModelData, Sizes>();
  readonly #listeners: (() => void)[] = [];

  constructor(
    readonly source: Source,
    { model, secondFile }: Answer<"graph">,
  ) {
    this.answers = new Answers(source, () => this.notify());
    this.model = model;
    this.secondFile = secondFile;

    this.colourBy = secondFile === undefined ? "family" : "diff";
  }

  /** Calls a listener now, and after each change. */
  watch(listener: () => void): void {
    this.#listeners.push(listener);
    listener();
  }

  notify(): void {
    for (const listener of this.#listeners) listener();
  }

  /** Ends all watching, so that a late answer about this model changes nothing. */
  close(): void {
    this.#listeners.length = 0;
  }

  /** Asks the slow questions that the details will need, unless the model is so large that they would hold others up. */
  askAhead(): void {
    if (this.answers.peek("findings", {})) return;
    const isRecorded = this.source.lacks("weight") !== undefined;
    if (!isRecorded && this.model.weightBytes > MAX_BYTES_AHEAD) return;
    this.answers.get("findings", {});
    if (isRecorded || this.model.graph.nodes.length <= MAX_NODES_AHEAD) {
      this.answers.get("optimized", {});
      this.answers.get("kernels", {});
    }
    this.notify();
  }

  modelOf(side: Side): Asked<ModelData> {
    if (side === "first") return { value: this.model };
    const { value, error } = this.answers.get(side === "second" ? "diff" : "optimized", {});
    return { value: value && ("second" in value ? value.second : value.model), error };
  }

  /** Undefined until that model has arrived. */
  viewOf(side: Side): View | undefined {
    const model = this.modelOf(side).value;
    if (model && !this.#views.has(model)) {
      const outline = new Outline(model);
      this.#views.set(model, { outline, open: outline.firstOpen() });
    }
    return model && this.#views.get(model);
  }

  get view(): View | undefined {
    return this.viewOf(this.side);
  }

  /** For the model in sight, whose symbols may not be the first model's. */
  get sizes(): Sizes {
    const model = this.modelOf(this.side).value ?? this.model;
    const sizes = this.#sizes.get(model) ?? new Sizes(model.symbols, this.#set);
    this.#sizes.set(model, sizes);
    return sizes;
  }

  get selectedBox(): Box | undefined {
    return this.selected === undefined ? undefined : this.view?.outline.boxOf(this.selected);
  }

  /** Selects what is in sight already, or nothing. */
  select(key?: string): void {
    this.selected = key;
    this.notify();
  }

  /** Selects something, opens what is around it, and brings it into view. */
  goTo(key: string, side = this.side): void {
    this.#turnTo(side);
    this.selected = key;
    const { view, selectedBox } = this;
    const closed = selectedBox ? ancestorsOf(selectedBox).filter((box) => box.parent && !view?.open.has(box)) : [];
    if (view && closed.length > 0) view.open = new Set([...view.open, ...closed]);
    this.reveals++;
    this.notify();
  }

  /** Opens or closes a box, and selects it. */
  toggle(box: Box): void {
    const { view } = this;
    if (!view) return;
    const open = new Set(view.open);
    if (!open.delete(box)) open.add(box);
    view.open = open;
    this.select(box.key);
  }

  /** Goes back to the overview. */
  fold(): void {
    const { view } = this;
    if (view) view.open = view.outline.firstOpen();
    this.reveals++;
    this.select();
  }

  /** Shows another model. The selection follows its node there, if that model has it. */
  show(side: Side): void {
    const counterpart = this.selected === undefined ? undefined : this.#counterpart(this.selected, side);
    if (counterpart !== undefined) this.goTo(counterpart, side);
    else {
      this.#turnTo(side);
      this.select();
    }
  }

  #turnTo(side: Side): void {
    this.side = side;
    if (!this.colourChoices.includes(this.colourBy)) this.colourBy = "family";
  }

  #counterpart(id: NodeId, side: Side): NodeId | undefined {
    if (side === this.side) return id;
    const pairs = (other: Side) => this.answers.peek(other === "second" ? "diff" : "optimized", {})?.value?.kept;
    const first = this.side === "first" ? id : pairs(this.side)?.find(([, after]) => after === id)?.[0];
    return side === "first" ? first : pairs(side)?.find(([before]) => before === first)?.[1];
  }

  /** The ways in which the model in sight can be coloured. */
  get colourChoices(): ColourBy[] {
    const choices: ColourBy[] = ["family", "flops", "memory"];
    if (this.side === "first") choices.push("time", "kernel");
    if (this.side !== "second") choices.push("optimize");
    if (this.side !== "optimized" && this.secondFile !== undefined) choices.push("diff");
    return choices;
  }

  colour(by: ColourBy): void {
    this.colourBy = by;
    if (by === "time") this.timedAt = this.sizes;
    this.notify();
  }

  /** Takes the times anew, at the present sizes. */
  measure(): void {
    this.answers.forget("timing", { sizes: this.sizes.values });
    this.colour("time");
  }

  setSizes(set: ReadonlyMap<string, number>): void {
    this.#set = set;
    this.#sizes.clear();
    this.notify();
  }
}
