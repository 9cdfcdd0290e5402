/** The largest or the smallest elements of each line. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { RankSpec } from "../../../plan/kernel-calls.ts";
import * as F from "../../../tensor/formula.ts";
import { range } from "../../../tensor/shape.ts";
import { regrouped } from "../loops/axes.ts";
import { forEachLine } from "../loops/lines.ts";
import type { Monoid } from "../loops/monoids.ts";
import type { Schedule } from "../schedule.ts";
import type { Shader } from "../wgsl/shader.ts";
import { typeOf } from "../wgsl/types.ts";

/**
 * An entry is a vec3u: two words that are greater the better an element is, and a third that is greater the sooner it is
 * met. No two entries of a line are equal, and all are better than zeros.
 */
function entriesOf(k: Shader, { input: { dtype }, largest, nanWins, fromEnd }: RankSpec) {
  const flip = largest ? "" : "~";
  const key =
    typeOf(dtype) === "f32"
      ? `widened(select(${flip}order_of(select(x, 0, is_zero(x))), ${nanWins ? "0x7fffffff" : "-0x7fffffff"}, is_nan(x)))`
      : `${flip}${k.compute(F.cast(F.input(0, dtype), "int64"), ["x"])}`;
  const turn = fromEnd ? "u32(position) + 1u" : "~u32(position)";
  return {
    entry: k.function(
      "entry",
      `(x: ${typeOf(dtype)}, position: i32) -> vec3u { return vec3u(${key} ^ vec2u(0, 0x80000000), ${turn}); }`,
    ),
    beats: k.function(
      "beats",
      "(a: vec3u, b: vec3u) -> bool { return select(below64(b.xy, a.xy), a.z > b.z, all(a.xy == b.xy)); }",
    ),
    positionOf: (entry: string) => `i32(${fromEnd ? `${entry}.z - 1u` : `~${entry}.z`})`,
  };
}

function findBest(s: Schedule, spec: RankSpec): void {
  const { input, axis, values, positions } = spec;
  const results = [positions, ...(values ? [values] : [])].map((view) => D.broadcastLayout(view, input.shape));
  forEachLine(s, { name: "extremum", views: [input, ...results], axes: [axis] }, (k, line) => {
    const [from, toPosition, toValue] = line.views;
    const { entry, beats, positionOf } = entriesOf(k, spec);
    const best: Monoid = {
      type: "vec3u",
      identity: "vec3u(0)",
      combine: (a, b) => `select(${b}, ${a}, ${beats}(${a}, ${b}))`,
    };
    const store = (index: readonly string[]) => {
      const value = k.load(from, `${k.position(from, index)} + position * ${k.size(input.strides[axis])}`);
      return `${k.store(toPosition, index, "widened(position)")} ${toValue ? k.store(toValue, index, value) : ""}`;
    };
    return /* wgsl */ `${line.fold("best", best, (index) => `${entry}(${k.load(from, index)}, along)`)}
  let position = ${positionOf("best")};
  ${line.once(store)}`;
  });
}

/** One invocation for each line keeps the positions of the best so far as a heap, with the worst on top, and sorts that. */
function findSeveral(s: Schedule, spec: RankSpec, values: View): void {
  const { input, axis, positions } = spec;
  const others = range(input.shape.length).filter((other) => other !== axis);
  const { views, extents } = regrouped([input, values, positions], others);
  const room = values.shape[axis];
  s.forEach({ name: "rank" }, D.mul(D.min(room, 1), ...extents[0]), (k) => {
    const { entry, beats, positionOf } = entriesOf(k, spec);
    const [element, value, place] = [input, values, positions].map(
      (view, n) => (i: string) =>
        `${k.position(views[n], k.unravel("item", extents[0]))} + (${i}) * ${k.size(view.strides[axis])}`,
    );
    const entryAt = k.function(
      "entry_at",
      `(item: i32, i: i32) -> vec3u { return ${entry}(${k.load(input, element("i"))}, i); }`,
    );
    const held = k.function(
      "held",
      `(item: i32, i: i32) -> vec3u { return ${entryAt}(item, i32(${k.load(positions, place("i"))}.x)); }`,
    );
    const hold = (i: string, kept: string) => k.store(positions, place(i), `widened(${positionOf(kept)})`);
    // It sifts an entry down from a vacant place in a heap of `size` entries.
    const sink = k.function(
      "sink",
      /* wgsl */ `(item: i32, sinking: vec3u, start: i32, size: i32) {
  var gap = start;
  while (gap < size / 2) {
    let left = 2 * gap + 1;
    let right = min(left + 1, size - 1);
    let child = select(left, right, ${beats}(${held}(item, left), ${held}(item, right)));
    let lower = ${held}(item, child);
    if (!${beats}(sinking, lower)) { break; }
    ${hold("gap", "lower")}
    gap = child;
  }
  ${hold("gap", "sinking")}
}`,
    );
    return /* wgsl */ `let room = ${k.size(room)};
  var worst = vec3u(0);
  for (var i = 0; i < ${k.size(input.shape[axis])}; i++) {
    let candidate = ${entryAt}(item, i);
    if (${beats}(candidate, worst)) {
      ${sink}(item, candidate, max(room - 1 - i, 0), room);
      if (i >= room - 1) { worst = ${held}(item, 0); }
    }
  }
  for (var end = room - 1; end >= 0; end--) {
    let top = ${held}(item, 0);
    ${sink}(item, ${held}(item, end), 0, end);
    ${hold("end", "top")}
    ${k.store(values, value("end"), k.load(input, element(positionOf("top"))))}
  }`;
  });
}

export function rank(s: Schedule, spec: RankSpec): void {
  const { values, axis } = spec;
  if (values && values.shape[axis] !== 1) findSeveral(s, spec, values);
  else findBest(s, spec);
}
