import { Model } from "../graph/model.ts";
import { analyse, analyseNode } from "./analysis.ts";

Model.analyser = { analyse, analyseNode };

export { Analysis, analyse, applicationOf } from "./analysis.ts";
export { Builder } from "./builder.ts";
export { freezeInitializers, setSwitch, setSymbols } from "./inputs.ts";
