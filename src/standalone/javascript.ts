/** A script as an ES module and its types. A name from the model reaches them only inside a string literal. */

import { ALIGNMENT, COMMAND, WORD_BYTES } from "../backends/cpu/contract.ts";
import { MAX_PAGES } from "../backends/cpu/wasm/encoding.ts";
import { FAILED } from "../backends/cpu/wasm/translate.ts";
import * as D from "../dims/index.ts";
import { quote } from "../errors.ts";
import { complaintOf } from "../plan/guards.ts";
import { type DType, storageClass } from "../tensor/dtype.ts";
import type { Script, ScriptPort } from "./script.ts";
import { type Dialect, indented, statementsOf } from "./statements.ts";

const arrayOf = (dtype: DType) => (storageClass(dtype) as unknown as { name: string }).name;

const DIALECT: Dialect = {
  counter: "let",
  whole: (text) => text,
  input: (index) => `given[${index}]`,
  list: (dtype, values) =>
    `${arrayOf(dtype)}.from([${values.join(", ")}], ${arrayOf(dtype).startsWith("Big") ? "BigInt" : "Number"})`,
  refuse: (guard, left, right) =>
    `refuse(${quote(`${guard.node}: ${complaintOf(guard, "\0", "\x01")}`)}, ${left}, ${right});`,
};

/** An input's axis is a number or a symbol's name. An output's may be an expression. */
function described({ name, dtype, shape }: ScriptPort): string {
  const axes = shape.map((dim) => (typeof dim === "number" ? dim : quote(D.asSymbol(dim)?.name ?? D.format(dim))));
  return `{ name: ${quote(name)}, type: "${dtype}", array: ${arrayOf(dtype)}, shape: [${axes.join(", ")}] },`;
}

export function writeModule(script: Script, files: { module: string; weights: string }): string {
  const statements = statementsOf(script, DIALECT);
  const mostArguments = script.actions.reduce(
    (most, action) => Math.max(most, action.kind === "launch" ? action.args.length : 0),
    0,
  );
  const weights = ALIGNMENT * (1 + Math.ceil((WORD_BYTES * (COMMAND.headerWords + mostArguments)) / ALIGNMENT));
  const weightBytes = script.weights.reduce((sum, part) => sum + part.length, 0);
  const half = (word: number) => (ALIGNMENT + WORD_BYTES * word) / 4;
  return `// Written by tgc. It runs in Node and in browsers, and needs nothing but the two files beside it.
export const inputs = [
${indented(script.inputs.map(described))}
];
export const outputs = [
${indented(script.outputs.map(described))}
];
const symbols = [${script.symbols.map(({ name }) => quote(name)).join(", ")}];

// The memory holds one command, the weights, and the arena.
const [command, weights, arena] = [${ALIGNMENT}, ${weights}, ${weights + weightBytes}];

const { floor, min: fmin, max: fmax } = Math;
const quotient = (a, b) => floor(a / b);
const modulo = (a, b) => a - b * floor(a / b);
const broadcast = (a, b) => (a === 1 ? b : b === 1 || a === b ? a : NaN);

function refuse(message, left, right) {
  throw new RangeError(\`the model cannot take these shapes: \${message.replace("\\0", left).replace("\\x01", right)}\`);
}

/** The values of the symbols, then of all that follows from them. */
function measure(feeds) {
  const d = [];
  for (const { name, array, shape } of inputs) {
    const { data, shape: sizes } = (Object.hasOwn(feeds, name) && feeds[name]) || {};
    const fits = (axis, i) =>
      Number.isInteger(sizes[i]) && sizes[i] >= 0 && sizes[i] === (typeof axis === "number" ? axis : (d[symbols.indexOf(axis)] ??= sizes[i]));
    if (!(data instanceof array) || sizes?.length !== shape.length || !shape.every(fits) || sizes.reduce((a, b) => a * b, 1) !== data.length) {
      throw new TypeError(\`the input \${JSON.stringify(name)} must be { data: \${array.name}, shape: [\${shape.join(", ")}] }\`);
    }
  }
${indented(statements.sizes)}
  return d;
}

async function contentsOf(source) {
  if (typeof source !== "string" && !(source instanceof URL)) return new Uint8Array(source);
  if (globalThis.process?.getBuiltinModule && !/^https?:/.test(source)) return process.getBuiltinModule("node:fs").promises.readFile(source);
  const response = await fetch(source);
  if (!response.ok) throw new Error(\`cannot fetch \${source}: the server answered \${response.status}\`);
  return new Uint8Array(await response.arrayBuffer());
}

// Some systems, such as iOS, refuse a memory that may grow to 4 GB.
function createMemory(initial, maximum) {
  try {
    return new WebAssembly.Memory({ initial, maximum });
  } catch (error) {
    if (maximum / 2 < initial) throw error;
    return createMemory(initial, maximum / 2);
  }
}

export async function load(sources = {}) {
  const stray = Object.keys(sources).find((name) => name !== "module" && name !== "weights");
  if (stray !== undefined) throw new TypeError(\`load has no option \${JSON.stringify(stray)}: its options are module and weights\`);
  const [code, packed] = await Promise.all([
    contentsOf(sources.module ?? new URL(${quote(files.module)}, import.meta.url)),
    contentsOf(sources.weights ?? new URL(${quote(files.weights)}, import.meta.url)),
  ]);
  if (packed.length !== arena - weights) throw new Error(\`the weights have \${packed.length} bytes, not \${arena - weights}\`);
  const memory = createMemory(Math.ceil(arena / 65536), ${MAX_PAGES});
  new Uint8Array(memory.buffer).set(packed, weights);
  const { instance } = await WebAssembly.instantiate(code, { env: { memory } });
  return { run: run.bind(null, memory, instance.exports.run) };
}

function run(memory, runTasks, feeds) {
  const d = measure(feeds);
  const missing = Math.ceil((arena + ${statements.arenaBytes} - memory.buffer.byteLength) / 65536);
  if (missing > 0) memory.grow(missing);
  const [bytes, halves] = [new Uint8Array(memory.buffer), new Int32Array(memory.buffer)];
  const given = inputs.map(({ name }) => feeds[name].data);
  const shapes = [${statements.outputShapes.map((shape) => `[${shape.join(", ")}]`).join(", ")}];
  const results = [];
  const upload = (to, from, offset, count) => bytes.set(new Uint8Array(from.buffer, from.byteOffset + offset, count), to);
  const download = (index, from, count) => {
    const { name, array } = outputs[index];
    results[index] = [name, { data: new array(bytes.slice(from, from + count).buffer), shape: shapes[index] }];
  };
  const launch = (kernel, tasks, ...args) => {
    halves[${FAILED / 4}] = 0;
    halves[${half(COMMAND.kernel)}] = kernel;
    halves[${half(COMMAND.tasks)}] = halves[${half(COMMAND.chunk)}] = tasks;
    for (const [i, word] of args.entries()) halves[${half(COMMAND.headerWords)} + 2 * i] = word;
    if (tasks > 0) runTasks(command, 0, arena);
    if (halves[${FAILED / 4}]) throw new RangeError("an index is out of range");
  };
  const longs = new BigInt64Array(memory.buffer);
  const enter = (turn, limit, condition, count = 0n) => (longs[turn / 8] = count) < longs[limit / 8] && bytes[condition] !== 0;
  const next = (turn, limit, condition) => enter(turn, limit, condition, longs[turn / 8] + 1n);
${indented(statements.run)}
  return Object.fromEntries(results);
}
`;
}

export function writeTypes({ inputs, outputs }: Script): string {
  const fields = (ports: readonly ScriptPort[]) =>
    indented(ports.map(({ name, dtype }) => `${quote(name)}: Tensor<${arrayOf(dtype)}>;`));
  return `// Written by tgc.
/** Row-major values. */
export interface Tensor<Data> {
  data: Data;
  shape: readonly number[];
}

export interface Inputs {
${fields(inputs)}
}

export interface Outputs {
${fields(outputs)}
}

export interface Port {
  readonly name: string;
  readonly type: string;
  readonly shape: readonly (number | string)[];
}

export const inputs: readonly Port[];
export const outputs: readonly Port[];

type Source = string | URL | ArrayBuffer | Uint8Array;

/** By default, both files are read from beside this module. */
export function load(sources?: { module?: Source; weights?: Source }): Promise<{ run(feeds: Inputs): Outputs }>;
`;
}
