/** Cases in ONNX's test layout: a folder with model.onnx, and test_data_set_N folders of inputs and recorded outputs. */
import { host } from "#host";
import { InputError, PluginError, quote, TgcError } from "../errors.ts";
import { fromUtf8 } from "../formats/bytes.ts";
import { load } from "../formats/load.ts";
import { readInputs } from "../formats/values/inputs.ts";
import { readPb } from "../formats/values/pb.ts";
import { placed, within } from "../formats/within.ts";
import { typeOfFact } from "../graph/declared.ts";
import type { Model } from "../graph/model.ts";
import { compile } from "../runtime/compile.ts";
import type { CompileOptions } from "../runtime/options.ts";
import type { Session } from "../runtime/session.ts";
import { type DType, isFloat } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { compareValues, type Tolerance } from "./compare.ts";

export interface CaseResult {
  readonly path: string;
  readonly status: "passed" | "failed" | "skipped";
  readonly reason?: string;
}

const MODEL = "model.onnx";
const DATA_SET = /^test_data_set_\d+$/;
const DEFAULT_RTOL = 1e-3;
const DEFAULT_ATOL = 1e-4;
const LEAST_ATOL = 1e-7;

/** Two steps of the type, as the recording has been rounded too. */
const LEAST_RTOL: Partial<Record<DType, number>> = { float16: 2 ** -9, bfloat16: 2 ** -6 };

function casesUnder(folder: string): string[] {
  const names = host.list(folder);
  if (names.some((name) => name === MODEL || DATA_SET.test(name))) return [folder];
  return names
    .filter((name) => !name.startsWith("."))
    .map((name) => host.join(folder, name))
    .flatMap((path) => (host.stat(path) === "folder" ? casesUnder(path) : []));
}

/** The cases in these folders, at any depth, each once. */
export function findCases(folders: readonly string[]): string[] {
  const paths = folders.flatMap((folder) => {
    if (host.stat(folder) !== "folder") throw new InputError(`there is no folder ${quote(folder)}`);
    const found = casesUnder(folder);
    if (found.length > 0) return found;
    throw new InputError(`${quote(folder)} holds no case: a folder with ${MODEL} and test_data_set_N folders`);
  });
  return [...new Map(paths.map((path) => [host.resolve(path), path])).values()];
}

async function statedTolerance(folder: string): Promise<Tolerance> {
  const path = host.join(folder, "data.json");
  if (!host.stat(path)) return {};
  const text = fromUtf8(await host.readFile(path)).trim();
  try {
    const { rtol, atol } = { ...JSON.parse(text) };
    if ([rtol, atol].every((value) => value === undefined || (typeof value === "number" && value >= 0)))
      return { rtol, atol };
  } catch (error) {
    throw new InputError(`data.json is not JSON: ${(error as Error).message}`);
  }
  throw new InputError("rtol and atol in data.json must be numbers, 0 or more");
}

function leastRtol(value: Value | undefined): number {
  if (value instanceof Tensor) return LEAST_RTOL[value.dtype] ?? 0;
  if (value?.kind === "sequence") return leastRtol(value.items[0]);
  return value ? leastRtol(value.kind === "map" ? value.values : value.value) : 0;
}

/** Against a recording that lies wholly below the default, even zeros would pass. So a small one gets a smaller `atol`. */
function defaultAtol(expected: Value): number {
  if (!(expected instanceof Tensor) || !isFloat(expected.dtype)) return DEFAULT_ATOL;
  let largest = 0;
  for (const x of expected.numbers()) if (Math.abs(x) > largest) largest = Math.abs(x);
  return largest === 0 ? DEFAULT_ATOL : Math.min(DEFAULT_ATOL, Math.max(LEAST_ATOL, largest / 10));
}

/** For a value that another runtime may have recorded. What the user gave comes before what a case states. */
export const recordedTolerance = (expected: Value, { atol, rtol }: Tolerance, stated: Tolerance = {}): Tolerance => ({
  atol: atol ?? stated.atol ?? defaultAtol(expected),
  rtol: rtol ?? Math.max(stated.rtol ?? DEFAULT_RTOL, leastRtol(expected)),
});

/** A file cannot tell a value from an optional that holds it. */
const unwrapped = (value: Value): Value =>
  !(value instanceof Tensor) && value.kind === "optional" ? (value.value ?? value) : value;

async function checkDataSet(
  model: Model,
  session: Session,
  folder: string,
  toleranceFor: (expected: Value) => Tolerance,
): Promise<void> {
  const files = new Set(model.outputs.map((_, slot) => `output_${slot}.pb`));
  const spare = host.list(folder).find((name) => /^output_\d+\.pb$/.test(name) && !files.has(name));
  if (spare) throw new InputError(`the model has no output for ${spare}`);
  const results = await session.run<Value>((await readInputs(model, [folder])).feeds);
  for (const [slot, { name, type }] of model.outputs.entries()) {
    const file = `output_${slot}.pb`;
    const bytes = await host.readFile(host.join(folder, file));
    const read = () => readPb(bytes, type ?? typeOfFact(session.outputs[slot].fact));
    const expected = unwrapped(within(() => file, read));
    const gap = compareValues(expected, unwrapped(results[name]), toleranceFor(expected));
    if (gap.agrees) continue;
    const extent = Number.isFinite(gap.maxError) ? `, by up to ${gap.maxError.toExponential(1)}` : "";
    throw new TgcError(
      `output ${quote(name)}: ${gap.mismatch ?? `${gap.outliers} of ${gap.count} elements differ${extent}`}`,
    );
  }
}

async function checkCase(folder: string, options: CompileOptions & Tolerance): Promise<void> {
  const dataSets = host.list(folder).filter((name) => DATA_SET.test(name));
  if (dataSets.length === 0) throw new InputError("it has no test_data_set_N folder");
  const stated = await statedTolerance(folder);
  const toleranceFor = (expected: Value) => recordedTolerance(expected, options, stated);
  const model = await load(host.join(folder, MODEL));
  const session = await compile(model, { engine: options.engine, threads: options.threads });
  try {
    for (const name of dataSets) {
      await checkDataSet(model, session, host.join(folder, name), toleranceFor).catch((error: unknown) => {
        throw placed(error, name);
      });
    }
  } finally {
    session.release();
  }
}

/** Whatever goes wrong is the case's failure, so that the cases after it still run. */
export async function runCase(path: string, options: CompileOptions & Tolerance): Promise<CaseResult> {
  try {
    await checkCase(path, options);
    return { path, status: "passed" };
  } catch (error) {
    if (error instanceof PluginError) throw error;
    const reason = error instanceof TgcError ? error.message : `a bug in tgc: ${(error as Error).stack}`;
    return { path, status: "failed", reason };
  }
}
