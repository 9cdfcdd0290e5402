/** What is stored of a compiled model: enough to run it again without the compiler. */

import type { Executable } from "../../backends/cpu/executable.ts";
import * as D from "../../dims/index.ts";
import type { Fact } from "../../graph/fact.ts";
import { callsOf } from "../../plan/plan.ts";
import type { SessionPort } from "../feeds.ts";
import type { Ports } from "../session.ts";

export interface StoredEntry {
  /** Each data file's location, with the version that the executables were made from. */
  readonly dataFiles: readonly (readonly [location: string, version: string])[];
  readonly ports: Ports;
  /** One for each variant, the latest first. */
  readonly executables: readonly Executable[];
}

const isPlain = ({ kind, dtype }: Fact) => kind === "tensor" && dtype !== "string";

/** A session's ports, if all are numeric tensors whose sizes follow from the inputs'. */
export function storedPorts({ inputs, outputs, inputNames }: Ports): Ports | undefined {
  if (![...inputs, ...outputs].every(({ fact }) => isPlain(fact))) return undefined;
  const stored = ({ fact: { kind, dtype, shape }, ...port }: SessionPort) => {
    const isSized = shape?.flatMap(D.symbolsOf).every((symbol) => symbol.kind === "input");
    return { ...port, fact: { kind, dtype, shape: isSized ? shape : undefined } };
  };
  return { inputs: inputs.map(stored), outputs: outputs.map(stored), inputNames };
}

/** An interpreted node would need the operators, which a start from the cache does not load. Strings have no bytes. */
export const isStorable = (executable: Executable): boolean =>
  callsOf(executable).every((call) => !("graph" in call) && !(call.kind === "known" && call.dtype === "string"));
