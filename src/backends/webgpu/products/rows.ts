/** The kernel for a few rows, as in decoding. Memory bounds it, so a team shares each sum, and reads its column once. */
import * as D from "../../../dims/index.ts";
import { range } from "../../../tensor/shape.ts";
import { estimate, powerOfTwo } from "../loops/axes.ts";
import { sumOf } from "../loops/monoids.ts";
import { acrossTeam, placeInTeam, type Teams } from "../loops/teams.ts";
import type { Schedule } from "../schedule.ts";
import type { Shader } from "../wgsl/shader.ts";
import { functionsOf, type Product } from "./product.ts";

/** A depth that only a run tells is mostly the length of a cache, which grows long. */
function teamsFor({ right, depth }: Product, terms: number): Teams {
  const runs = typeof depth === "number" ? depth / terms : Number.POSITIVE_INFINITY;
  if (!right.isAlongTerms) return { teams: 16, members: powerOfTwo(runs / 4, 4, 16), areAdjacent: false };
  const members = powerOfTwo(runs / 2, 1, 64);
  return { teams: 64 / members, members, areAdjacent: true };
}

/** From this many on, a team takes four columns, and reads its row only once for them. Fewer would leave a GPU idle. */
const MANY_COLUMNS = 1024;

/** Declares a function of `batch`, `row`, `column` and `term` for one run of terms. Bytes also give their totals. */
function multiplierOf(k: Shader, product: Product): { multiply: string; type: string; finish: string } {
  const { arithmetic, run } = product;
  const { left, right, finish } = functionsOf(k, product);
  const { sum, ones } = arithmetic;
  const dot = (a: string, b: string) => arithmetic.dot(k, a, b);
  const type = ones ? `vec3<${sum}>` : sum;
  const byQuads = /* wgsl */ `let a = ${left}(batch, row, term);
  let b = ${right}(batch, column, term);
  return ${ones ? `vec3(${dot("a", "b")}, ${dot("a", ones)}, ${dot("b", ones)})` : dot("a", "b")};`;
  const text = `(batch: i32, row: i32, column: i32, term: i32) -> ${type} {\n  ${run?.code(k, left) ?? byQuads}\n}`;
  return { multiply: k.function("multiply", text), type, finish };
}

/** It does nothing in a run in which `isOn` is 0. */
export function multiplyRows(s: Schedule, product: Product, isOn: D.Dim): void {
  const { name, arithmetic, batches, rows, columns, depth, run } = product;
  const terms = run?.terms ?? 4;
  const layout = teamsFor(product, terms);
  const { teams, members } = layout;
  const { sum, ones } = arithmetic;
  const width = !ones && product.right.isAlongTerms && estimate(columns) >= MANY_COLUMNS ? 4 : 1;
  // The rows come last, so that workgroups which read the same columns run at the same time.
  const grid = [batches, D.ceilDiv(columns, width * teams), rows];
  const flops = D.mul(2, batches, rows, columns, depth);
  const shape = { name: `${name} by rows`, flops, workgroupSize: teams * members, workgroups: D.mul(isOn, ...grid) };
  s.dispatch(shape, (k) => {
    const { multiply, type: oneColumn, finish } = multiplierOf(k, product);
    const type = width > 1 ? `vec${width}<${sum}>` : oneColumn;
    const products = range(width).map((c) => `${multiply}(batch, row, min(first + ${c}, last), term)`);
    const result = ones ? "total.x, total.yz" : `${width > 1 ? "total[c]" : "total"}, vec2<${sum}>(0)`;
    const [batch, strip, row] = k.unravel("group", grid);
    return /* wgsl */ `${placeInTeam(layout)}
  let batch = ${batch};
  let row = ${row};
  let first = (${strip} * ${teams} + team) * ${width};
  let last = ${k.size(columns)} - 1;
  let end = select(0, ${k.size(depth)}, first <= last);
  var share = ${type}(0);
  for (var term = member * ${terms}; term < end; term += ${members * terms}) { share += ${type}(${products.join(", ")}); }
  let total = ${acrossTeam(k, layout, sumOf(type), "share")};
  for (var c = member; c < min(${width}, last + 1 - first); c += ${members}) { ${finish}(batch, row, first + c, ${result}); }`;
  });
}
