/**
 * How a shader reaches a buffer. Every buffer is bound as raw words, behind a few functions, so that a kernel is the same
 * whether its buffer is cut into pages, or shares a binding with others.
 */
import type { PlanBuffer } from "../../../plan/buffers.ts";
import { DTYPES } from "../../../tensor/dtype.ts";
import { pageBytesOf, pagesOf, type Target } from "../target.ts";

/** What a kernel does with one buffer. Its functions are `word`, `vector` and `put`, each followed by `id`. */
export interface BufferUse {
  readonly id: number;
  readonly buffer: PlanBuffer;
  isRead: boolean;
  isWritten: boolean;
  /** Whether it is read four words at a time. */
  hasVectors: boolean;
}

/** The element type of a bound array. */
interface ArrayForm {
  readonly type: string;
  readonly bytes: number;
}

/** Code that returns `array[at]`, or stores to it. */
type Access = (element: string) => string;

/**
 * Two invocations may write neighbouring elements of one word. Each then changes only its own bits, atomically. An array of
 * `f16` needs no atomics, but has no words to read.
 */
function formOf({ buffer, isRead, isWritten, hasVectors }: BufferUse, { hasHalves }: Target): ArrayForm {
  if (!isWritten) return hasVectors ? { type: "vec4u", bytes: 16 } : { type: "u32", bytes: 4 };
  if (DTYPES[buffer.storage].bits >= 32) return { type: "u32", bytes: 4 };
  return hasHalves && !isRead && buffer.storage === "float16"
    ? { type: "f16", bytes: 2 }
    : { type: "atomic<u32>", bytes: 4 };
}

export const needsHalves = (use: BufferUse, target: Target): boolean => formOf(use, target).type === "f16";

const vectorOfWords = (id: number) =>
  `fn vector${id}(i: i32) -> vec4u { return vec4u(${[0, 1, 2, 3].map((n) => `word${id}(4 * i + ${n})`).join(", ")}); }`;

/** The names of a buffer's bindings, one for each page. */
export const arraysOf = ({ id, buffer }: BufferUse, target: Target): string[] =>
  Array.from({ length: pagesOf(buffer, target) }, (_, page) => `buffer${id}_${page}`);

/** The bindings of a buffer, numbered from `first`, and its functions. `put` takes a word, or one narrower element. */
export function declareBuffer(use: BufferUse, first: number, target: Target): string[] {
  const { id, buffer, isWritten } = use;
  const { type, bytes } = formOf(use, target);
  const arrays = arraysOf(use, target);
  const perPage = pageBytesOf(target) / bytes;
  const at = (index: string, access: Access) => {
    if (arrays.length === 1) return access(`${arrays[0]}[${index}]`);
    const cases = arrays.map((array, page) => {
      const label = page > 0 ? `case ${page}` : "default";
      return `${label} { ${access(`${array}[(${index}) & ${perPage - 1}]`)} }`;
    });
    return `switch ((${index}) >> ${Math.log2(perPage)}u) { ${cases.join(" ")} }`;
  };
  const word = (body: string) => `fn word${id}(i: i32) -> u32 { ${body} }`;
  const put = (body: string) => `fn put${id}(i: i32, bits: u32) { ${body} }`;
  const functions = (): string[] => {
    if (type === "vec4u") {
      const vector = `fn vector${id}(i: i32) -> vec4u { ${at("i", (element) => `return ${element};`)} }`;
      return [vector, word(at("i >> 2u", (element) => `return ${element}[i & 3];`))];
    }
    // Firefox and Deno cannot bitcast a word to two halves.
    if (type === "f16") return [put(at("i", (element) => `${element} = f16(unpack2x16float(bits).x);`))];
    if (type === "u32") {
      const store = isWritten ? [put(at("i", (element) => `${element} = bits;`))] : [];
      return [word(at("i", (element) => `return ${element};`)), ...store];
    }
    const { bits } = DTYPES[buffer.storage];
    const mask = `${2 ** bits - 1}u`;
    const change: Access = (element) =>
      `atomicAnd(&${element}, ~(${mask} << shift)); atomicOr(&${element}, (bits & ${mask}) << shift);`;
    return [
      word(at("i", (element) => `return atomicLoad(&${element});`)),
      put(`let shift = u32(i & ${32 / bits - 1}) * ${bits}u; ${at(`i >> ${Math.log2(32 / bits)}u`, change)}`),
    ];
  };
  const mode = isWritten ? "read_write" : "read";
  return [
    ...arrays.map((name, page) => `@group(0) @binding(${first + page}) var<storage, ${mode}> ${name}: array<${type}>;`),
    ...functions(),
    ...(use.hasVectors && type !== "vec4u" ? [vectorOfWords(id)] : []),
  ];
}

/** The functions of a buffer that has been copied into `bundle`, from its word `start` on. */
export const declareBundled = ({ id, hasVectors }: BufferUse, bundle: BufferUse, start: string): string[] => [
  `fn word${id}(i: i32) -> u32 { return word${bundle.id}(${start} + i); }`,
  ...(hasVectors ? [vectorOfWords(id)] : []),
];
