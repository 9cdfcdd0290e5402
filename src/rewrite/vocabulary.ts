/** The names that a rule may use. One that means nothing is an error, as the rule would otherwise never fire. */
import type { Model } from "../graph/model.ts";
import { type AttributeKind, type AttributeValues, allGraphs, opName } from "../graph/op.ts";
import { type Key, OpContext } from "../ops/context.ts";
import { checkParameterName, hasParameter, noSuchOperator, versionsOf } from "../ops/mistakes.ts";
import { OLD_FORMS } from "../ops/old-forms.ts";
import { OPERATOR_NAMES, splitName } from "../ops/registry.ts";
import { nearest } from "../suggest.ts";

const OWN_NAMES = [
  "Input",
  "Initializer",
  "Capture",
  ...OLD_FORMS.map(({ type }) => opName({ domain: "", type, isOldForm: true })),
];

/** Whether a name that neither tgc nor the model has may still be a custom operator of other models. */
function mayBeCustom(name: string): boolean {
  const { domain, type } = splitName(name);
  if (domain === "") return false;
  return ![...OPERATOR_NAMES].map(splitName).some((other) => {
    if (other.domain === domain) return nearest(type, [other.type]) !== undefined;
    return other.type === type && nearest(domain, [other.domain]) !== undefined;
  });
}

/** The op types that a rule may look for in one model. */
export class Vocabulary {
  private readonly names = new Set([...OPERATOR_NAMES, ...OWN_NAMES]);

  constructor(model: Model) {
    for (const graph of allGraphs(model)) {
      for (const { op } of graph.nodes) this.names.add(opName(op));
    }
  }

  check(name: string): void {
    if (this.names.has(name)) return;
    if (!mayBeCustom(name)) throw noSuchOperator(name);
    this.names.add(name);
  }
}

/** The attributes and inputs of every operator. It is filled on use, as that takes parsing every signature. */
const parameterNames = new Set<string>();
let operatorsSeen = 0;

function isAnyParameter(name: string): boolean {
  if (operatorsSeen < OPERATOR_NAMES.size) {
    for (const { attributes, inputNames } of [...OPERATOR_NAMES].slice(operatorsSeen).flatMap(versionsOf)) {
      for (const parameter of [...attributes.keys(), ...inputNames]) parameterNames.add(parameter);
    }
    operatorsSeen = OPERATOR_NAMES.size;
  }
  return parameterNames.has(name) || parameterNames.has(name.toLowerCase());
}

/**
 * A node as a rule reads it. What the rule requires must be a parameter of some version of the node's operator. What
 * it only asks about may be that of any operator, as one rule may serve several.
 */
export class CheckedContext extends OpContext {
  override has(key: Key): boolean {
    this.checkQuestion(key);
    return super.has(key);
  }

  override attribute<K extends AttributeKind>(name: string, kind: K): AttributeValues[K] | undefined {
    this.checkQuestion(name);
    return super.attribute(name, kind);
  }

  override fact(key: Key) {
    if (this.isForeign(key)) checkParameterName(opName(this.applied.op), key);
    return super.fact(key);
  }

  private checkQuestion(key: Key): void {
    if (this.isForeign(key) && !isAnyParameter(key)) checkParameterName(opName(this.applied.op), key);
  }

  private isForeign(key: Key): key is string {
    const { op, signature } = this.applied;
    return typeof key === "string" && !hasParameter(signature, key) && !op.attributes.has(key) && !op.isOldForm;
  }
}
