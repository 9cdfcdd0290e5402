/** A team is some invocations of a workgroup that share one reduction. Each folds a part, and they then combine those. */
import { range } from "../../../tensor/shape.ts";
import type { Shader } from "../wgsl/shader.ts";
import type { Monoid } from "./monoids.ts";

/** How a workgroup is divided. Both counts are powers of two. */
export interface Teams {
  readonly teams: number;
  readonly members: number;
  /** Whether neighbouring invocations are in one team, or in neighbouring teams. Neighbours should read neighbours. */
  readonly areAdjacent: boolean;
}

/** Statements that define the i32s `team` and `member`. */
export const placeInTeam = ({ teams, members, areAdjacent }: Teams): string =>
  areAdjacent
    ? `let team = thread / ${members}; let member = thread % ${members};`
    : `let team = thread % ${teams}; let member = thread / ${teams};`;

/** The values of a whole team, combined. All the invocations of the workgroup must reach this, and each gets its team's. */
export function acrossTeam(k: Shader, layout: Teams, monoid: Monoid, value: string): string {
  const { teams, members } = layout;
  const { type, identity, combine, acrossSubgroup } = monoid;
  if (members === 1) return value;
  const shares = `shares_${type.replace(/\W/g, "")}`;
  k.declare(`var<workgroup> ${shares}: array<${type}, ${teams * members}>;`);
  const spacing = layout.areAdjacent ? 1 : teams;
  // WGSL does not say which invocations form a subgroup, so each subgroup combines all the shares for itself.
  const bySubgroups = /* wgsl */ `var total = ${identity};
  let first = subgroupExclusiveAdd(1i);
  let count = subgroupAdd(1i);
  for (var i = first; i < ${members}; i += count) { total = ${combine("total", `${shares}[i]`)}; }
  workgroupBarrier();
  return ${acrossSubgroup}(total);`;
  const halvings = range(Math.log2(members)).map((level) => {
    const half = members >> (level + 1);
    const combined = combine(`${shares}[thread]`, `${shares}[thread + ${half * spacing}]`);
    return `if (member < ${half}) { ${shares}[thread] = ${combined}; }\n  workgroupBarrier();`;
  });
  const byHalving = /* wgsl */ `${halvings.join("\n  ")}
  let total = ${shares}[thread - member * ${spacing}];
  workgroupBarrier();
  return total;`;
  const text = /* wgsl */ `(value: ${type}, thread: i32, member: i32) -> ${type} {
  ${shares}[thread] = value;
  workgroupBarrier();
  ${k.target.hasSubgroups && acrossSubgroup && teams === 1 ? bySubgroups : byHalving}
}`;
  return `${k.function("across_team", text)}(${value}, thread, member)`;
}
