/** Values as a model that can be saved, and a model as a function of values. */

import { unifyOpsets } from "../../passes/upgrade/unify.ts";
import { freezeInitializers } from "../analysis/index.ts";
import { inputFacts } from "../analysis/inputs.ts";
import { InputError, quote, UnsupportedError } from "../errors.ts";
import { type DeclaredType, typeOfFact } from "../graph/declared.ts";
import { Fact } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import { type Model, requireModel } from "../graph/model.ts";
import { inputOp, isStructural, storedValue } from "../graph/op.ts";
import { choices } from "../suggest.ts";
import { Weight } from "../tensor/weight.ts";
import { adopt } from "./adopt.ts";
import { assemble } from "./assemble.ts";
import BASE_OPSETS from "./base-opsets.json" with { type: "json" };
import { ancestry, Expression, requireExpression } from "./expression.ts";
import { requireFit } from "./literals.ts";
import { isOptions, type Operand } from "./operator.ts";
import { constant, Variable } from "./sources.ts";

type NamedValues<T> = Readonly<Record<string, T>> | ReadonlyMap<string, T>;

function entriesOf<T>(named: NamedValues<T>, role: string): [string, T][] {
  if (named instanceof Map) return [...named];
  if (isOptions(named)) return Object.entries(named);
  throw new InputError(`give the ${role} by name, in an object or a Map`);
}

const isPlaceholder = (value: Expression) => isStructural(value.opCall.op, "Input") && !(value instanceof Variable);

/** A declaration fills in the type and rank. Its sizes were for the called model's own inputs, and are left out. */
function outputType(name: string, fact: Fact, declared: DeclaredType | undefined): DeclaredType {
  const found = typeOfFact(fact);
  if (found && found.kind !== "tensor") return found;
  const claimed = declared?.kind === "tensor" ? declared : undefined;
  const dtype = found?.dtype ?? claimed?.dtype;
  const shape = found?.shape ?? claimed?.shape?.map(() => ({}));
  if (dtype && shape) return { kind: "tensor", dtype, shape };
  const why = `ONNX needs the type and rank of the output ${quote(name)}, which is ${Fact.format(fact)}`;
  throw new UnsupportedError(`${why}: cast or reshape it`);
}

/**
 * A model that computes the outputs, with the present contents of variables as its weights. Its inputs are `inputs`,
 * and then the other placeholders that it needs, in the order in which they were made.
 */
export function toModel(outputs: NamedValues<Expression>, inputs: readonly Expression[] = []): Model {
  const named = entriesOf(outputs, "outputs");
  const values = named.map(([name, value]) => requireExpression(value, `the output ${quote(name)}`));
  if (named.length === 0 || named.some(([name]) => !name)) throw new InputError("a model needs outputs, with names");
  const stray = inputs.find((input) => !isPlaceholder(requireExpression(input, "an input")));
  if (stray) throw new InputError(`${quote(stray.name)} is not a placeholder, so cannot be an input`);
  const placeholders = [...new Set([...inputs, ...ancestry(values).filter(isPlaceholder)])];
  const owners = new Map<string, Expression>();
  for (const [name, value] of [...placeholders.map((input) => [input.name, input] as const), ...named]) {
    if ((owners.get(name) ?? value) !== value) throw new InputError(`two inputs or outputs are named ${quote(name)}`);
    owners.set(name, value);
  }
  const { model, sources } = assemble(values, placeholders);
  for (const [slot, source] of sources.entries()) {
    if (!(source instanceof Variable)) continue;
    model.node(model.inputs[slot].outlet.node).op = inputOp({ weight: Weight.of(source.contents) });
  }
  freezeInitializers(model);
  model.outputs = model.outputs.map(({ outlet }, slot) => {
    const [name, value] = named[slot];
    return { name, outlet, type: outputType(name, model.fact(outlet), value.declaredType) };
  });
  return model.analyse();
}

/** The outputs of a model, by name, as values computed from these inputs. The model stays as it is. */
export function call(callee: Model, inputs: NamedValues<Operand>): Record<string, Expression> {
  const model = requireModel(callee).clone();
  const operands = new Map(entriesOf(inputs, "inputs"));
  const names = model.inputs.map(({ name }) => name);
  const stray = [...operands.keys()].find((name) => !names.includes(name));
  if (stray !== undefined) throw new InputError(`the model has no input ${quote(stray)}${choices(stray, names)}`);
  const given = new Map<OutletId, Expression>();
  for (const [slot, declared] of inputFacts(model).entries()) {
    const { name, outlet } = model.inputs[slot];
    const operand = operands.get(name);
    const node = model.node(outlet.node);
    if (operand === undefined) {
      if (storedValue(node.op) || !model.isRead(outlet)) continue;
      throw new InputError(`no value was given for the input ${quote(name)} (${Fact.format(declared)})`);
    }
    const value = operand instanceof Expression ? operand : constant(operand, declared.dtype);
    requireFit(`the input ${quote(name)}`, declared, value.fact);
    node.op = inputOp();
    model.setFact(outlet, value.fact);
    given.set(outlet, value);
  }
  freezeInitializers(model);
  unifyOpsets(model.analyse(), BASE_OPSETS);
  const values = adopt(model, given);
  for (const [slot, { type }] of callee.outputs.entries()) values[slot].declaredType = type;
  return Object.fromEntries(model.outputs.map(({ name }, slot) => [name, values[slot]]));
}
