/** Gives inputs, outputs and axes other names. */
import { sizeNames } from "../../../passes/adapt.ts";
import { inputFacts } from "../../analysis/inputs.ts";
import * as D from "../../dims/index.ts";
import { InputError, quote } from "../../errors.ts";
import { dimName } from "../../graph/declared.ts";
import { type Model, requireModel } from "../../graph/model.ts";
import { Names } from "../../graph/names.ts";
import { choices } from "../../suggest.ts";
import { isStreamed, renameInManifest } from "../stream/manifest.ts";
import {
  axisNames,
  axisNamesIn,
  deepCopy,
  portNames,
  type Renaming,
  renameAxes,
  renameTensors,
  tensorNames,
} from "./names.ts";

/** The axes of the inputs and outputs, with the names that tgc gives to nameless ones. */
const publicAxes = (model: Model) =>
  new Set([...axisNamesIn([...model.inputs, ...model.outputs]), ...sizeNames(model)]);

/** Every name that `rename` takes, the public ones first. */
export const renameableNames = (model: Model): Set<string> =>
  new Set([...portNames(model), ...publicAxes(model), ...axisNames(model)]);

function checkedRenaming(model: Model, names: Readonly<Record<string, string>> | Renaming): Renaming {
  if (typeof names !== "object" || names === null || Array.isArray(names)) {
    throw new InputError('the names must be an object or a Map, as in { "input.1": "image" }');
  }
  const renaming: Renaming = names instanceof Map ? names : new Map(Object.entries(names));
  const known = renameableNames(model);
  for (const [old, name] of renaming) {
    if (!known.has(old)) {
      const hint = tensorNames(model).includes(old) ? "; that is an inner tensor" : choices(String(old), [...known]);
      throw new InputError(`the model has no input, output or axis named ${quote(String(old))}${hint}`);
    }
    if (typeof name !== "string" || name === "")
      throw new InputError(`the new name of ${quote(old)} must be some text`);
  }
  return renaming;
}

/** Adds a fresh name for each of `names` that is not public, and stands in the way of `wanted`. */
function withRoomMade(wanted: Renaming, names: Iterable<string>, publicNames: ReadonlySet<string>): Renaming {
  const existing = new Set(names);
  const renaming = new Map(wanted);
  const taken = new Names((name) => existing.has(name));
  for (const name of wanted.values()) taken.claim(name);
  for (const name of wanted.values()) {
    if (existing.has(name) && !publicNames.has(name) && !renaming.has(name)) renaming.set(name, taken.fresh(name));
  }
  return renaming;
}

const only = (renaming: Renaming, names: ReadonlySet<string>) =>
  new Map([...renaming].filter(([old]) => names.has(old)));

function renamePorts(model: Model, wanted: Renaming): void {
  const ports = new Set(portNames(model));
  const owners = new Map<string, string>();
  for (const old of ports) {
    const name = wanted.get(old) ?? old;
    const owner = owners.get(name);
    if (owner !== undefined) {
      throw new InputError(
        `${quote(owner)} and ${quote(old)} would both be named ${quote(name)}; give each input and output its own name`,
      );
    }
    owners.set(name, old);
  }
  if (isStreamed(model)) renameInManifest(model, wanted);
  renameTensors(model, withRoomMade(only(wanted, ports), tensorNames(model), ports));
}

/** Writes down tgc's names for those of the inputs' nameless axes that are to be renamed. */
function declareNamelessAxes(model: Model, wanted: Renaming): void {
  const facts = inputFacts(model);
  model.inputs = model.inputs.map((port, slot) => {
    const shape = port.type?.shape?.map((dim, axis) => {
      const name = D.asSymbol(facts[slot].shape?.[axis] ?? 0)?.name;
      return name !== undefined && wanted.has(name) && dimName(dim) === undefined ? { ...dim, value: name } : dim;
    });
    return shape ? { ...port, type: { ...port.type, shape } } : port;
  });
}

/**
 * A copy of a model in which inputs, outputs and axes have new names. All are renamed at once, so names may be swapped.
 * An inner tensor or axis that has one of the new names gets another.
 */
export function rename(model: Model, names: Readonly<Record<string, string>> | Renaming): Model {
  const wanted = checkedRenaming(requireModel(model), names);
  const copy = deepCopy(model);
  declareNamelessAxes(copy, wanted);
  const axes = new Set(axisNames(copy));
  const ofAxes = only(wanted, axes);
  for (const [old, name] of ofAxes) {
    if (/^\s*-?\d+\s*$/.test(name) || dimName({ value: name }) === undefined) {
      throw new InputError(`${quote(name)} is no name for the axis ${quote(old)}; to fix its size, use --set`);
    }
  }
  renameAxes(copy, withRoomMade(ofAxes, axes, publicAxes(copy)));
  renamePorts(copy, wanted);
  return copy;
}
