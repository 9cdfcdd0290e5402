/** Mixed precision: products and large weights in float16, and in float32 whatever would overflow or underflow. */
import { present, quote } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import type { Form, Layer, Quantiser, Site } from "../form.ts";
import { noteOtherFloats, stayFloat32 } from "../notes.ts";
import { type Flow, flowOf, hasSequence, type Step } from "./flow.ts";
import { findHazards, type Hazard } from "./hazards.ts";
import { type Measurements, measure } from "./measure.ts";
import { type Precision, placeCasts } from "./placement.ts";
import { isLarge, movesValues, Roles } from "./roles.ts";
import { writeMixed } from "./write.ts";

export interface Float16Options {
  /** Makes the model's float32 inputs and outputs float16 too. */
  readonly convertIo?: boolean;
}

/** Before it, Cast names its type with a string. */
const OLDEST_OPSET = 6;

class MixedPrecision implements Quantiser {
  readonly layers: Layer[] = [];
  readonly notes: string[] = [];
  private readonly roles: Roles;
  private readonly hazards: ReadonlyMap<Step, Hazard>;
  private readonly layerAt = new Map<Step, Layer>();
  /** The nodes that the user has left out. */
  private readonly skipped: readonly Step[];

  constructor(
    private readonly model: Model,
    private readonly flow: Flow,
    private readonly measured: Measurements,
    isChosen: (site: Site) => boolean,
    private readonly options: Float16Options,
  ) {
    const roles = new Roles(flow);
    this.roles = roles;
    this.hazards = findHazards(flow, roles, measured);
    const nodes = flow.steps.filter((step) => step.kind === "node" && !roles.isConstant(step));
    const chosen = new Set(nodes.filter(({ site }) => isChosen(present(site))));
    this.skipped = nodes.filter((step) => !chosen.has(step));
    const counted = new Set<Step>();
    for (const step of chosen) {
      const mayCompute = this.mayBeHalf(step);
      const weights = roles.constantsOf(step).filter((constant) => this.mayBeHalf(constant));
      if (!weights.some(isLarge) && !(mayCompute && roles.isProduct(step))) continue;
      const own = weights.filter((constant) => !counted.has(constant) && (mayCompute || isLarge(constant)));
      for (const constant of own) counted.add(constant);
      const savedBytes = own.reduce((bytes, { weight }) => bytes + 2 * (weight?.size ?? 0), 0);
      const layer = { ...present(step.site), savedBytes };
      this.layers.push(layer);
      this.layerAt.set(step, layer);
    }
    this.noteHazards([...chosen]);
    if (options.convertIo) this.notePorts();
    this.notes.push(...noteOtherFloats(model));
  }

  write(layers: ReadonlySet<Layer>): Model {
    const { roles } = this;
    const dropped = [...this.layerAt].flatMap(([step, layer]) => (layers.has(layer) ? [] : [step]));
    const untouched = new Set([...this.skipped, ...dropped].flatMap((step) => [step, ...roles.constantsOf(step)]));
    const required = (step: Step): Precision | undefined => {
      if (untouched.has(step) || !this.mayBeHalf(step)) return "float32";
      if (step.kind === "port") return this.options.convertIo && !hasSequence(step) ? "float16" : "float32";
      if (isLarge(step)) return isStoredAsHalf(step) ? "float16" : undefined;
      // An elementwise node with a large weight follows its neighbours, and a lookup converts only the rows it takes.
      const leads = this.layerAt.has(step) && (roles.isProduct(step) || movesValues(step)) && !hasSequence(step);
      return leads ? "float16" : undefined;
    };
    const layerWeights = this.flow.steps.map((step) => this.measured.layerWeights.get(step));
    return writeMixed(this.model, placeCasts(this.flow, required), layerWeights);
  }

  private mayBeHalf(step: Step): boolean {
    return !step.isFixed && !this.hazards.has(step);
  }

  private noteHazards(nodes: readonly Step[]): void {
    const groups = new Map<Hazard, Step[]>();
    for (const step of nodes) {
      const hazard = this.hazards.get(step);
      if (hazard) groups.get(hazard)?.push(step) ?? groups.set(hazard, [step]);
    }
    for (const [hazard, steps] of groups) {
      // A product is the example that tells the most.
      const ordered = steps.toSorted((a, b) => Number(this.roles.isProduct(b)) - Number(this.roles.isProduct(a)));
      this.notes.push(`${stayFloat32(ordered.map(({ site }) => present(site).node))} because of ${hazard}`);
    }
  }

  private notePorts(): void {
    const { inputs, outputs } = this.model;
    const ports = this.flow.steps.filter(({ kind }) => kind === "port");
    for (const [at, { name }] of [...inputs, ...outputs].entries()) {
      const step = ports[at];
      const hazard = this.hazards.get(step);
      const subject = `the ${at < inputs.length ? "input" : "output"} ${quote(name)} stays float32`;
      if (hazard) this.notes.push(`${subject} because of ${hazard}`);
      else if (hasSequence(step)) this.notes.push(`${subject}, as it is a sequence`);
    }
  }
}

/** A weight that the model returns, or that a Cast reads, is left to follow its other readers. */
const isStoredAsHalf = ({ writes }: Step) =>
  writes.length > 0 && writes[0].reads.every(({ reader, takes }) => reader.kind !== "port" && takes !== "either");

export const float16: Form<Float16Options> = {
  needsSamples: false,
  opsetFor: () => OLDEST_OPSET,
  async measure(model, isChosen, calibration, options) {
    const flow = flowOf(model);
    return new MixedPrecision(model, flow, await measure(model, flow, calibration), isChosen, options);
  },
};
