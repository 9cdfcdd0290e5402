/** Short ways to build a Loop, a Scan or an If that captures outer values. */
import { makeOp } from "../../src/ops/spell.ts";
import { body } from "../ops/control/bodies.js";

/** `build` gets the body's graph, its inputs and its captures, and gives its outputs. */
const bodyWith = (inputCount, captures, build) =>
  body(inputCount, (g, inputs, captured) =>
    build(
      g,
      inputs,
      captures.map((_, slot) => captured(slot)),
    ),
  );

/** `turn` gets (iteration, condition, state…), and gives (condition, state…, slices…). */
export function loop(g, { trips, condition, state = [], captures = [] }, turn) {
  const inner = bodyWith(2 + state.length, captures, turn);
  return g.add(makeOp("Loop", { body: inner }, 21), [trips, condition, ...state], inner.outputs.length - 1, captures);
}

export function scan(g, { state = [], scanned, captures = [], ...attributes }, turn) {
  const inner = bodyWith(state.length + scanned.length, captures, turn);
  const op = makeOp("Scan", { body: inner, num_scan_inputs: scanned.length, ...attributes }, 21);
  return g.add(op, [...state, ...scanned], inner.outputs.length, captures);
}

/** Each branch gets its graph and the captures, and gives one output. */
export function choose(g, condition, captures, ...branches) {
  const [yes, no] = branches.map((build) => bodyWith(0, captures, (inner, _, outer) => [build(inner, outer)]));
  return g.add(makeOp("If", { then_branch: yes, else_branch: no }, 21), [condition], 1, captures)[0];
}
