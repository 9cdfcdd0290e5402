export { AnalysableModel, Analysis, analyse, analyseForRewriting, applicationOf, disputeOf } from "./analysis.ts";
export { Builder } from "./builder.ts";
export { freezeInitializers, setSwitch, setSymbols, tieAxes } from "./inputs.ts";
