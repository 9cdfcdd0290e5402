/** From a predictor's raw scores to its outputs, as `readOut` defines that for the interpreter. */
import { NEARLY_ZERO, type Readout, WINITZKI } from "../../../ops/ml/scores.ts";
import type { View } from "../../../plan/buffers.ts";
import * as F from "../../../tensor/formula.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import { type Site, withUnitAxes } from "../../lowering.ts";
import { alongAxes } from "../../views.ts";
import { columnOf, compute, computeFloats } from "./steps.ts";

const logistic = (x: F.Formula) => F.div(1, F.add(1, F.exp(F.neg(x))));

/** Winitzki's approximation, arranged so that float32 loses no digits near p = 1/2. */
function probit(p: F.Formula): F.Formula {
  const centred = F.sub(F.mul(p, 2), 1);
  const square = F.mul(centred, centred);
  const log = F.select(F.lt(square, 0.5), F.log1p(F.neg(square)), F.log(F.mul(F.mul(p, 4), F.sub(1, p))));
  const b = F.add(2 / (Math.PI * WINITZKI), F.mul(log, 0.5));
  const c = F.div(log, -WINITZKI);
  const root = F.sqrt(F.add(F.mul(b, b), c));
  const size = F.sqrt(F.mul(2, F.select(F.lt(0, b), F.div(c, F.add(root, b)), F.sub(root, b))));
  return F.select(F.lt(centred, 0), F.neg(size), size);
}

/** Gives both classes a score from the first column. */
function spreadScores(site: Site, raw: View, { transform, spread }: Readout, output: View): View {
  const isProbability = spread === "probability";
  const sign = site.constant(Tensor.from([-1, 1]));
  return compute(site, output, [columnOf(raw, 0), sign], (score, side) => {
    const isSecond = F.lt(0, side);
    const both = F.select(isSecond, score, isProbability ? F.sub(1, score) : F.neg(score));
    // probit(1 - p) = -probit(p), and 1 - p would lose the digits of a small p.
    if (transform === "PROBIT") return isProbability ? F.mul(side, probit(score)) : probit(both);
    return transform === "LOGISTIC" && !isProbability ? logistic(both) : both;
  });
}

/** Whether the raw scores are the model's output as they stand. */
export const keepsScores = ({ transform, spread }: Readout, width: number): boolean =>
  !spread && (transform === "NONE" || (width === 1 && transform !== "PROBIT"));

function transformedScores(site: Site, raw: View, readout: Readout): View {
  const { transform, labels, spread } = readout;
  if (keepsScores(readout, Number(raw.shape[1]))) return raw;
  const output = site.output(undefined, labels ? 1 : 0);
  if (spread) return spreadScores(site, raw, readout, output);
  if (transform === "PROBIT") return compute(site, output, [raw], probit);
  if (transform === "LOGISTIC") return compute(site, output, [raw], logistic);
  const withoutZeros = (x: F.Formula) => F.select(F.le(F.abs(x), NEARLY_ZERO), -Infinity, x);
  const input = transform === "SOFTMAX_ZERO" ? computeFloats(site, [raw], withoutZeros) : raw;
  site.plan.add({ kind: "softmax", input, axis: 1, log: false, output });
  return output;
}

function chosenLabels(site: Site, scores: View, labels: Tensor, decision: Readout["decision"]): View {
  const { plan } = site;
  const output = site.output();
  if (decision) {
    const [first, second] = [0, 1].map((position) => F.constant(labels.get(position), labels.dtype));
    compute(site, withUnitAxes(output, 1), [columnOf(scores, decision.column)], (score) =>
      F.select(F.lt(decision.threshold, score), second, first),
    );
    return output;
  }
  const isOwnPosition = labels.numbers().every((label, position) => label === position);
  const top = isOwnPosition ? output : plan.allocate("int64", output.shape);
  const positions = withUnitAxes(top, 1);
  const values = plan.allocate("float32", positions.shape);
  plan.add({ kind: "rank", input: scores, axis: 1, largest: true, nanWins: false, fromEnd: false, values, positions });
  if (!isOwnPosition)
    plan.add({ kind: "gather", input: alongAxes(site.constant(labels), new Map([[0, top]])), output });
  return output;
}

/** The node's outputs. The label is chosen by `contenders`, among which NaN loses to every number. */
export function readOut(site: Site, raw: View, readout: Readout, contenders = raw): View[] {
  const { labels, decision } = readout;
  const scores = transformedScores(site, raw, readout);
  return labels ? [chosenLabels(site, contenders, labels, decision), scores] : [scores];
}
