/** The kernel for a few rows, as in decoding. Memory bounds it, so a team shares each sum, and reads its column once. */
import * as D from "../../../dims/index.ts";
import { powerOfTwo } from "../loops/axes.ts";
import { acrossTeam, placeInTeam, sumOf, type Teams } from "../loops/teams.ts";
import type { Schedule } from "../schedule.ts";
import { functionsOf, type Product } from "./product.ts";

/** A depth that only a run tells is mostly the length of a cache, which grows long. */
function teamsFor({ right, depth }: Product, terms: number): Teams {
  const runs = typeof depth === "number" ? depth / terms : Number.POSITIVE_INFINITY;
  if (!right.isAlongTerms) return { teams: 16, members: powerOfTwo(runs / 4, 4, 16), areAdjacent: false };
  const members = powerOfTwo(runs / 2, 1, 64);
  return { teams: 64 / members, members, areAdjacent: true };
}

/** It does nothing in a run in which `isOn` is 0. */
export function multiplyRows(s: Schedule, product: Product, isOn: D.Dim): void {
  const { name, arithmetic, batches, rows, columns, depth, run } = product;
  const terms = run?.terms ?? 4;
  const layout = teamsFor(product, terms);
  const { teams, members } = layout;
  // The rows come last, so that workgroups which read the same columns run at the same time.
  const grid = [batches, D.ceilDiv(columns, teams), rows];
  const flops = D.mul(2, batches, rows, columns, depth);
  s.dispatch(
    { name: `${name} by rows`, flops, workgroupSize: teams * members, workgroups: D.mul(isOn, ...grid) },
    (k) => {
      const { left, right, finish } = functionsOf(k, product);
      const { sum, ones } = arithmetic;
      const dot = (a: string, b: string) => arithmetic.dot(k, a, b);
      const type = ones ? `vec3<${sum}>` : sum;
      const byQuads = /* wgsl */ `let a = ${left}(batch, row, term);
  let b = ${right}(batch, column, term);
  return ${ones ? `vec3(${dot("a", "b")}, ${dot("a", ones)}, ${dot("b", ones)})` : dot("a", "b")};`;
      const parameters = "batch: i32, row: i32, column: i32, term: i32";
      const multiply = k.function("multiply", `(${parameters}) -> ${type} {\n  ${run?.code(k, left) ?? byQuads}\n}`);
      const [batch, strip, row] = k.unravel("group", grid);
      return /* wgsl */ `${placeInTeam(layout)}
  let column = ${strip} * ${teams} + team;
  let end = select(0, ${k.size(depth)}, column < ${k.size(columns)});
  var share = ${type}(0);
  for (var term = member * ${terms}; term < end; term += ${members * terms}) { share += ${multiply}(${batch}, ${row}, column, term); }
  let total = ${acrossTeam(k, layout, sumOf(type), "share")};
  if (member == 0 && column < ${k.size(columns)}) { ${finish}(${batch}, ${row}, column, ${ones ? "total.x, total.yz" : `total, vec2<${sum}>(0)`}); }`;
    },
  );
}
