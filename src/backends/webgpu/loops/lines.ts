/** Kernels that reduce along some axes of a tensor. A line is the elements that agree on all the other axes. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { KernelShape, Schedule } from "../schedule.ts";
import type { Index, Shader } from "../wgsl/shader.ts";
import { estimate, powerOfTwo, regrouped } from "./axes.ts";
import type { Monoid } from "./monoids.ts";
import { acrossTeam, placeInTeam, type Teams } from "./teams.ts";

/** What a kernel can do with its line. The methods give statements, in which `along` is the position in the line. */
export interface Line {
  /** The given views, over the axes that an index has here. */
  readonly views: readonly View[];
  /** An i32. */
  readonly length: string;
  /** Defines `name` as the terms of all elements, combined. */
  fold(name: string, monoid: Monoid, term: (index: Index) => string): string;
  /** Does something for each element. */
  sweep(visit: (index: Index) => string): string;
  /** Does something once, with the index of the first element. */
  once(visit: (index: Index) => string): string;
}

export interface Lines extends Pick<KernelShape, "name" | "flops"> {
  /** The first gives the shape, and the order of the loops. Another may have size 1 along `axes`, if used only `once`. */
  readonly views: readonly View[];
  readonly axes: readonly number[];
  /** Cuts each line into this many, whose elements interleave. The i32 `part` tells them apart. */
  readonly parts?: number;
}

/** With fewer elements each, the members of a team would spend their time on combining. */
const ELEMENTS_PER_MEMBER = 4;

/** Neighbouring lines that are read side by side, where a line itself is not contiguous. */
const LINES_SIDE_BY_SIDE = 16;

/** The guess at a symbol in a line's length. Such a line is often a sequence, on which too small a team takes long. */
const TYPICAL_LENGTH = 512;

function teamsFor(lines: number, length: number, areAdjacent: boolean): Teams {
  const sideBySide = areAdjacent ? 1 : powerOfTwo(lines, 1, LINES_SIDE_BY_SIDE);
  const members = powerOfTwo(length / ELEMENTS_PER_MEMBER, 1, 256 / sideBySide);
  return { members, teams: Math.max(sideBySide, 64 / members), areAdjacent };
}

export function forEachLine(s: Schedule, lines: Lines, write: (k: Shader, line: Line) => string): void {
  const { axes, parts = 1 } = lines;
  const [guide] = lines.views;
  const order = D.axisOrder(guide);
  const isReduced = (axis: number) => axes.includes(axis);
  const { views, extents } = regrouped(
    lines.views,
    order.filter((axis) => !isReduced(axis)),
    order.filter(isReduced),
  );
  const count = D.mul(D.product(extents[0]), parts);
  const length = D.product(extents[1]);
  const innermost = order.findLast((axis) => guide.shape[axis] !== 1);
  const layout = teamsFor(
    estimate(count),
    estimate(length, TYPICAL_LENGTH) / parts,
    innermost === undefined || isReduced(innermost),
  );
  const { teams, members } = layout;
  s.dispatch({ ...lines, workgroupSize: teams * members, workgroups: D.ceilDiv(count, teams) }, (k) => {
    const outer = k.unravel("line", extents[0]);
    const index = [...outer, ...k.unravel("along", extents[1])];
    const loop = (body: string) =>
      `for (var along = part * ${members} + member; along < end; along += ${parts * members}) { ${body} }`;
    const body = write(k, {
      views,
      length: k.size(length),
      fold: (name, monoid, term) => /* wgsl */ `var ${name}Share = ${monoid.identity};
  ${loop(`let term = ${term(index)}; ${name}Share = ${monoid.combine(`${name}Share`, "term")};`)}
  let ${name} = ${acrossTeam(k, layout, monoid, `${name}Share`)};`,
      sweep: (visit) => loop(visit(index)),
      once: (visit) => `if (hasLine && member == 0) { ${visit([...outer, ...extents[1].map(() => "0i")])} }`,
    });
    // A team without a line still has to reach the barriers.
    return /* wgsl */ `${placeInTeam(layout)}
  let hasLine = group * ${teams} + team < ${k.size(count)};
  let line = (group * ${teams} + team) / ${parts};
  let part = (group * ${teams} + team) % ${parts};
  let end = select(0, ${k.size(length)}, hasLine);
  ${body}`;
  });
}
