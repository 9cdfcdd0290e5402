/** `Dim`: symbolic integer arithmetic in a canonical form. Use it as `import * as D from "../dims/index.ts"`. */
export { Assumptions } from "./assumptions.ts";
export { bounds, knownAtMost, knownDifferent } from "./bounds.ts";
export { broadcast, clamp, isEqual, isLess, max, min, select } from "./choice.ts";
export { ceilDiv, floorDiv, mod, truncDiv } from "./division.ts";
export { evaluate, type SymbolValues } from "./evaluate.ts";
export type { Atom, Dim, DimOperation, DimSymbol, Dims, SymbolKind, Term } from "./expression.ts";
export {
  asAtom,
  asSymbol,
  DimOverflow,
  equals,
  fresh,
  isStatic,
  keyOf,
  MAX_SIZE,
  ofAtom,
  SymbolicDim,
  sameDims,
  structureOf,
  symbol,
  symbolsOf,
} from "./expression.ts";
export { format, formatShape } from "./format.ts";
export type { Layout } from "./layout.ts";
export {
  axisOrder,
  broadcastLayout,
  denseLayout,
  isDense,
  permuteLayout,
  reshapeLayout,
  sameLayout,
  sliceLayout,
  splitLayout,
} from "./layout.ts";
export { parse } from "./parse.ts";
export { add, commonFactor, exactDiv, exactSqrt, mul, neg, ofTerms, product, sub, sum } from "./polynomial.ts";
export { restoreOperation, restoreSum } from "./restore.ts";
export { APPLY, substitute } from "./substitute.ts";
