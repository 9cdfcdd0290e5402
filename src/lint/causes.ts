/** Mistakes that break nodes all over a model. The faults that one of them explains get one origin. */
import { TgcError } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { graphsOf, storedValue } from "../graph/op.ts";
import { checkSignature } from "../ops/check.ts";
import { signatureOf, signatureRows } from "../ops/registry.ts";
import { NEWEST_OPSET } from "../ops/spell.ts";
import { range } from "../tensor/shape.ts";
import type { KnownFault } from "./breach.ts";
import { opsetOf } from "./measures.ts";

const OLDEST_OPSET = 7;

function fitsOpset(node: Node, version: number): boolean {
  const op = { ...node.op, version };
  const signature = signatureOf(op);
  const inputs = node.inputs.map((source) => source && Fact.unknown);
  const outputs = node.outputs.map(({ name }) => name !== undefined);
  try {
    return signature !== undefined && Boolean(checkSignature({ op, signature, inputs, outputs }, true));
  } catch (error) {
    if (error instanceof TgcError) return false;
    throw error;
  }
}

/** Someone changed the opset's number, and left the nodes as they were. */
function wrongOpset(model: Model, faults: KnownFault[]): KnownFault[] {
  const opset = opsetOf(model);
  if (opset === 0 || faults.length === 0) return faults;
  const nodes = graphsOf(model)
    .flatMap((graph) => graph.nodes)
    .filter(({ op }) => op.domain === "" && !op.isOldForm && signatureRows(op).length > 0);
  const misfits = new Set(nodes.filter((node) => !fitsOpset(node, opset)).map(({ label }) => label));
  const explained = faults.filter(({ kind, node = "" }) => misfits.has(node) && /^(opset|arity|attribute)$/.test(kind));
  const byDistance = range(NEWEST_OPSET - OLDEST_OPSET + 1)
    .map((index) => OLDEST_OPSET + index)
    .sort((a, b) => Math.abs(a - opset) - Math.abs(b - opset));
  const fitting = explained.length > 0 && byDistance.find((version) => nodes.every((node) => fitsOpset(node, version)));
  if (!fitting) return faults;
  const isMixed = explained.some(({ kind }) => kind !== explained[0].kind);
  const hint = `; all of the model's nodes fit opset ${fitting}, and not its ${opset}`;
  return restated(faults, explained, (fault) => ({
    kind: isMixed ? "opset" : fault.kind,
    message: fault.message + hint,
  }));
}

/** Fewer undefined tensors may well be misspelt, each in its own way. */
const MANY = 3;

/** The model was saved without its parameters. */
function lostWeights(model: Model, faults: KnownFault[]): KnownFault[] {
  const explained = faults.filter(({ kind }) => kind === "undefined-tensor");
  if (explained.length < MANY || model.nodes.some(({ op }) => storedValue(op))) return faults;
  const hint = `; ${explained.length} tensors are undefined, and the model has no initializers`;
  return restated(faults, explained, ({ message }) => ({ message: message + hint }));
}

function restated(faults: KnownFault[], explained: KnownFault[], change: (fault: KnownFault) => Partial<KnownFault>) {
  const members = new Set(explained);
  const origin = explained[0].message;
  return faults.map((fault) => (members.has(fault) ? { ...fault, ...change(fault), origin } : fault));
}

export const withCommonCauses = (model: Model, faults: KnownFault[]): KnownFault[] =>
  lostWeights(model, wrongOpset(model, faults));
