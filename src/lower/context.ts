import type { Sensitivities } from "../analysis/sensitivity.ts";
import type { Model } from "../graph/model.ts";
import type { Guard } from "../plan/guards.ts";
import type { Fusions } from "./fuse/fusions.ts";
import type { Placement } from "./placement.ts";
import type { PlanBuilder } from "./plan-builder.ts";
import type { NodeRoles } from "./survey.ts";
import type { ValueTracker } from "./values.ts";

/** The state of lowering one graph. */
export interface LoweringContext {
  readonly model: Model;
  readonly roles: NodeRoles;
  readonly fusions: Fusions;
  readonly sensitivities: Sensitivities;
  readonly plan: PlanBuilder;
  readonly placement: Placement;
  readonly values: ValueTracker;
  /** Collects what must hold of the inputs' sizes for the bodies that run on the device. */
  readonly conditions: Guard[];
}
