/** A plan as text, for people to read. */
import * as D from "../dims/index.ts";
import { printable, quote } from "../errors.ts";
import { type Condition, Fact } from "../graph/fact.ts";
import { range, sameShape } from "../tensor/shape.ts";
import { Weight } from "../tensor/weight.ts";
import { operandsOf } from "./accesses.ts";
import type { PlanBuffer, View } from "./buffers.ts";
import { makersOf } from "./liveness.ts";
import {
  type HostCall,
  isHostCall,
  isMeasured,
  type KernelCall,
  type NodeCall,
  type Plan,
  type Room,
  type SymbolSource,
  type ValueId,
} from "./plan.ts";

const RELATIONS = { equal: "=", atMost: "≤", broadcasts: "broadcasts with" };

const indented = (lines: readonly string[]) => lines.map((line) => `  ${line}`);
const section = (title: string, lines: readonly string[]) => (lines.length > 0 ? [title, ...indented(lines)] : []);
const valueName = (value: ValueId | undefined) => (value === undefined ? "none" : `%${value}`);
const conditionText = ({ relation, left, right }: Condition) =>
  `${D.format(left)} ${RELATIONS[relation]} ${D.format(right)}`;

const roomText = ({ scale, capacity, used }: Room) =>
  `again with a greater ${D.format(scale)} if ${valueName(used)} = ${D.format(capacity)}`;

function sourceText(source: SymbolSource): string {
  if (!isMeasured(source)) return D.format(source.equals);
  return `${"axis" in source ? `axis ${source.axis}` : `element ${source.element}`} of ${valueName(source.value)}`;
}

/** Says nothing of a row-major view. */
function layoutText(view: View): string {
  const order = D.axisOrder(view);
  const { shape, strides, offset } = D.permuteLayout(view, order);
  const start = offset === 0 ? "" : ` from ${D.format(offset)}`;
  if (!D.isDense({ shape, strides, offset: 0 })) return ` strides ${D.formatShape(view.strides)}${start}`;
  const isRowMajor = sameShape(order, range(order.length)) || D.isDense({ ...view, offset: 0 });
  return `${isRowMajor ? "" : ` order [${order.join(", ")}]`}${start}`;
}

class Printer {
  private readonly names = new Map<PlanBuffer, string>();

  constructor(private readonly plan: Plan) {}

  lines(): string[] {
    const { inputs, outputs, conditions, capacities = [], constants, segments } = this.plan;
    const given = inputs.flatMap((input) => (input ? `${valueName(input.value)}: ${Fact.format(input.fact)}` : []));
    const calls = segments.flatMap(({ binds, guards, calls, room }, index) =>
      section(`segment ${index}`, [
        ...binds.map((source) => `let ${D.format(source.symbol)} = ${sourceText(source)}`),
        ...guards.map((guard) => `require ${conditionText(guard)}`),
        ...calls.flatMap((call) => this.callLines(call)),
        ...(room ? [roomText(room)] : []),
      ]),
    );
    const atLoad = [...new Set([...constants.values()].flatMap(makersOf))].reverse();
    return [
      ...section("inputs", given),
      ...section("only where", conditions.map(conditionText)),
      ...section(
        "caches",
        capacities.map(({ symbol, length }) => `let ${D.format(symbol)} = room for ${D.format(length)} entries`),
      ),
      ...section(
        "at load",
        atLoad.flatMap((call) => this.callLines(call)),
      ),
      ...calls,
      `outputs ${outputs.map(valueName).join(", ")}`,
      ...section(
        "buffers",
        [...this.names].map(([buffer, name]) => this.bufferText(buffer, name)),
      ),
    ];
  }

  private viewText(view: View): string {
    const name = this.names.get(view.buffer) ?? `b${this.names.size}`;
    this.names.set(view.buffer, name);
    return `${name}: ${view.dtype}${D.formatShape(view.shape)}${layoutText(view)}`;
  }

  private bufferText(buffer: PlanBuffer, name: string): string {
    const role = this.plan.constants.get(buffer) instanceof Weight ? "weight" : buffer.role;
    return `${name}: ${role}, ${D.format(buffer.bytes)} bytes of ${buffer.storage}`;
  }

  private callLines(call: KernelCall | HostCall): string[] {
    const nodes = "nodes" in call ? call.nodes.map(({ name, op }) => `${quote(name)} (${printable(op)})`) : [];
    const title = `${call.kind} ${nodes.join(", ")}`;
    if (!isHostCall(call)) {
      const operands = operandsOf(call).map(({ name, view }) => `${name} = ${this.viewText(view)}`);
      const inner = call.kind === "repeat" ? call.calls.flatMap((held) => this.callLines(held)) : [];
      return [title, ...indented([...operands, ...inner])];
    }
    switch (call.kind) {
      case "upload":
        return [`upload ${valueName(call.value)} to ${this.viewText(call.view)}`];
      case "download":
        return [`download ${valueName(call.value)} from ${this.viewText(call.view)}`];
      case "key":
        return [`random key ${valueName(call.value)}`];
      case "known": {
        const contents = call.contents instanceof Weight ? "a weight" : D.formatShape(call.contents);
        return [`known ${valueName(call.value)}: ${call.dtype}${D.formatShape(call.shape)} = ${contents}`];
      }
      default:
        return [title, ...indented(nodeLines(call))];
    }
  }
}

function nodeLines({ inputs, outputs, reason, bodies }: NodeCall): string[] {
  return [
    `${outputs.map(valueName).join(", ")} from ${inputs.map(valueName).join(", ") || "nothing"}`,
    ...(reason === undefined ? [] : [`because ${reason}`]),
    ...bodies.flatMap((body, index) =>
      section(`body ${index}`, body ? new Printer(body.plan).lines() : ["is lowered when a run first needs it"]),
    ),
  ];
}

export const formatPlan = (plan: Plan): string => new Printer(plan).lines().join("\n");
