import { Model } from "../graph/model.ts";
import { analyse, analyseNode } from "./analysis.ts";

Model.analyser = { analyse, analyseNode };

export { Analysis, analyse, analyseForRewriting, applicationOf, disputeOf } from "./analysis.ts";
export { Builder } from "./builder.ts";
export { freezeInitializers, setSwitch, setSymbols, tieAxes } from "./inputs.ts";
