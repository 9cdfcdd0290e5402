/** Recurrent layers: a workgroup takes a sequence through all its steps, with the states in a scratch buffer. */
import * as D from "../../../dims/index.ts";
import type { RecurrenceSpec, RecurrenceStage } from "../../../plan/kernel-calls.ts";
import { range } from "../../../tensor/shape.ts";
import { powerOfTwo } from "../loops/axes.ts";
import { MAX, MIN } from "../loops/monoids.ts";
import { acrossTeam } from "../loops/teams.ts";
import type { Schedule } from "../schedule.ts";
import { laidOut } from "./weights.ts";

export function recurrence(s: Schedule, spec: RecurrenceSpec): void {
  const { backwards, states, operands, ranged, lengths, output } = spec;
  const [directions, batch, steps] = output.shape;
  const hidden = output.shape[3] as number;
  // Neighbouring invocations sum neighbouring rows.
  const stages = spec.stages.map((stage) => ({ ...stage, weights: laidOut(s, stage.weights, [0, 2, 1]) }));
  const rowsOf = ({ weights }: RecurrenceStage) => weights.shape[1] as number;
  const mostRows = Math.max(...stages.map(rowsOf));
  /** For each sequence: its states, and then the sums of a stage. */
  const scratch = s.allocate("float32", [directions, batch, states.length * hidden + mostRows]);
  // The bounds of a state are those of the whole batch, so one workgroup then takes all the sequences.
  const together = ranged ? batch : 1;
  const grid = [directions, ranged ? D.min(batch, 1) : batch];
  const threads = powerOfTwo(mostRows, 32, 256);
  const flops = D.mul(2, ...output.shape, D.sum(stages.map(rowsOf)));
  s.dispatch({ name: "recurrence", flops, workgroupSize: threads, workgroups: D.product(grid) }, (k) => {
    const [direction, first] = k.unravel("group", grid);
    const place = (slot: number, unit = "unit") => ["direction", "sequence", `${slot * hidden} + ${unit}`];
    const held = (slot: number, unit?: string) => k.load(scratch, place(slot, unit));
    const hold = (slot: number, value: string) => k.store(scratch, place(slot), value);
    const stateIndex = ["direction", "sequence", "unit"];
    const stepIndex = ["direction", "sequence", "step", "unit"];
    const givenLength = lengths ? k.load(lengths, ["sequence"]) : k.size(steps);
    /** Shares the units of the workgroup's sequences among its invocations, which then wait for each other. */
    const forEachUnit = (
      units: number,
      body: string,
    ) => /* wgsl */ `for (var i = thread; i < ${k.size(together)} * ${units}; i += ${threads}) {
    let sequence = ${first} + i / ${units};
    let unit = i % ${units};
    let count = clamp(${givenLength}, 0, ${k.size(steps)});
    ${body}
  }
  storageBarrier();`;
    const start = [
      lengths
        ? `if (count != ${givenLength}) { ${k.fail({ kind: "length", values: lengths, size: steps }, givenLength)} }`
        : "",
      `for (var step = count; step < ${k.size(steps)}; step++) { ${k.store(output, stepIndex, "0")} }`,
      ...states.map(({ initial }, n) =>
        hold(n, initial ? `select(0, ${k.load(initial, stateIndex)}, count > 0)` : "0"),
      ),
    ];
    const setRanged = ({ state, formula }: NonNullable<RecurrenceSpec["ranged"]>) => {
      const team = { teams: 1, members: threads, areAdjacent: true };
      return /* wgsl */ `var low = ${MIN.identity};
  var high = ${MAX.identity};
  ${forEachUnit(hidden, `low = ${MIN.combine("low", held(0))}; high = ${MAX.combine("high", held(0))};`)}
  let member = thread;
  let least = ${acrossTeam(k, team, MIN, "low")};
  let greatest = ${acrossTeam(k, team, MAX, "high")};
  ${forEachUnit(hidden, hold(state, k.compute(formula, [held(0), "least", "greatest"])))}`;
    };
    const stageCode = (stage: RecurrenceStage) => {
      const term = `${k.load(stage.weights, ["direction", "unit", "term"])} * ${held(stage.source, "term")}`;
      const multiply = `var sum = 0f; for (var term = 0; term < ${hidden}; term++) { sum += ${term}; } ${hold(states.length, "sum")}`;
      const values = [
        ...states.map((_, n) => held(n)),
        ...operands.map((operand) => k.load(operand, stepIndex)),
        ...range(rowsOf(stage) / hidden).map((gate) => held(states.length + gate)),
      ];
      const update = /* wgsl */ `if (done >= count) { continue; }
    let step = select(done, count - 1 - done, isBackward);
    ${stage.updates.map(({ state, formula }) => hold(state, k.compute(formula, values))).join("\n    ")}
    ${stage === stages.at(-1) ? k.store(output, stepIndex, held(0)) : ""}`;
      return `${forEachUnit(rowsOf(stage), multiply)}\n  ${forEachUnit(hidden, update)}`;
    };
    const end = states.map(({ final }, n) => (final ? k.store(final, stateIndex, held(n)) : ""));
    return /* wgsl */ `let direction = ${direction};
  let isBackward = array(${backwards.join(", ")})[direction];
  ${forEachUnit(hidden, start.join("\n    "))}
  for (var done = 0; done < ${k.size(steps)}; done++) {
  ${ranged ? setRanged(ranged) : ""}
  ${stages.map(stageCode).join("\n  ")}
  }
  ${forEachUnit(hidden, end.join("\n    "))}`;
  });
}
