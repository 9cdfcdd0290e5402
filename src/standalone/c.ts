/** A script as a C file and its header. A name from the model reaches them only as letters, digits and underscores. */

import { C_FLAGS, translateToC } from "../backends/cpu/c/translate.ts";
import { ALIGNMENT } from "../backends/cpu/contract.ts";
import * as D from "../dims/index.ts";
import { DTYPES, type DType } from "../tensor/dtype.ts";
import type { Script, ScriptPort } from "./script.ts";
import { type Dialect, indented, statementsOf } from "./statements.ts";

function typeOf(dtype: DType): string {
  if (DTYPES[dtype].kind === "float") return dtype === "float32" ? "float" : "double";
  return dtype === "bool" ? "uint8_t" : `${dtype}_t`;
}

/** Distinct identifiers. The prefix keeps them clear of keywords and macros. */
function identifiers(prefix: string, names: readonly string[]): string[] {
  const taken = new Set<string>();
  return names.map((name) => {
    let identifier = prefix + name.replace(/\W/g, "_").slice(0, 60);
    while (taken.has(identifier)) identifier += "_";
    taken.add(identifier);
    return identifier;
  });
}

const DIALECT: Dialect = {
  counter: "int64_t",
  whole: (text) => `(int64_t)${text}`,
  input: (index) => `inputs[${index}]`,
  list: (dtype, values) => `((const ${typeOf(dtype)}[]){${[...values, 0].join(", ")}})`,
  refuse: () => "return 0;",
};

const HELPERS = `#include <math.h>
#include <string.h>

INLINE double quotient(double a, double b) { return floor(a / b); }
INLINE double modulo(double a, double b) { return a - b * floor(a / b); }
INLINE double broadcast(double a, double b) { return a == 1 ? b : b == 1 || a == b ? a : NAN; }

static int run_kernel(int kernel, int64_t tasks, const int64_t *args, intptr_t scratch) {
  for (int64_t task = 0; task < tasks; task++)
    if (tgc_kernels[kernel](args, task, scratch)) return 1;
  return 0;
}

INLINE void upload(intptr_t to, const void *from, int64_t offset, int64_t bytes) {
  if (bytes > 0) memcpy((void *)to, (const char *)from + offset, bytes);
}

INLINE int64_t integer_at(intptr_t address) {
  int64_t integer;
  memcpy(&integer, (const void *)address, sizeof integer);
  return integer;
}

INLINE int start_turn(int64_t count, intptr_t turn, intptr_t limit, intptr_t condition) {
  memcpy((void *)turn, &count, sizeof count);
  return count < integer_at(limit) && *(const unsigned char *)condition;
}

#define enter(turn, limit, condition) start_turn(0, turn, limit, condition)
#define next(turn, limit, condition) start_turn(integer_at(turn) + 1, turn, limit, condition)
#define download(output, from, bytes) upload((intptr_t)outputs[output], (const void *)(from), 0, bytes)
#define launch(kernel, tasks, ...) \\
  if (run_kernel(kernel, tasks, (const int64_t[]){__VA_ARGS__}, arena)) return 2
`;

/** `name` starts every public identifier, and must be one itself. */
export function writeC(script: Script, name: string): { source: string; header: string } {
  const { inputs, outputs, symbols } = script;
  const statements = statementsOf(script, DIALECT);
  const namesOf = (prefix: string, items: readonly { name: string }[]) =>
    identifiers(
      prefix,
      items.map((item) => item.name),
    );
  const fields = namesOf("n_", symbols);
  const ins = namesOf("in_", inputs);
  const outs = namesOf("out_", outputs);
  const fieldOf = ({ key }: D.DimSymbol) => D.symbol(fields[symbols.findIndex((symbol) => symbol.key === key)]);
  const shapeOf = ({ shape }: ScriptPort) => D.formatShape(shape.map((dim) => D.substitute(dim, fieldOf)));
  const parameters = [
    ...inputs.map((port, i) => `const ${typeOf(port.dtype)} *${ins[i]} /* ${shapeOf(port)} */`),
    ...outputs.map((port, i) => `${typeOf(port.dtype)} *${outs[i]} /* ${shapeOf(port)} */`),
  ];
  const sizes = `const ${name}_sizes *sizes`;
  const heads = {
    arena: `size_t ${name}_arena_bytes(${sizes})`,
    shape: `int ${name}_output_shape(${sizes}, int output, int64_t *shape)`,
    run: `int ${name}_run(${[`const void *weight_bytes, void *arena_bytes, ${sizes}`, ...parameters].join(",\n    ")})`,
  };
  const macro = name.toUpperCase();
  const header = `/* Written by tgc. Build with GCC or Clang: cc ${C_FLAGS.join(" ")} -c ${name}.c, and link with -lm. */
#ifndef ${macro}_H
#define ${macro}_H
#include <stddef.h>
#include <stdint.h>
#ifdef __cplusplus
extern "C" {
#endif

#define ${macro}_WEIGHT_BYTES ${script.weights.reduce((sum, part) => sum + part.length, 0)}
#define ${macro}_MAX_RANK ${outputs.reduce((most, { shape }) => Math.max(most, shape.length), 1)}

/* The sizes of the dynamic axes. */
typedef struct {
${indented(fields.length > 0 ? fields.map((field) => `int64_t ${field};`) : ["char none;"])}
} ${name}_sizes;

/* The memory that a run needs, or 0 if the model cannot take these sizes. */
${heads.arena};

/* Writes the shape of an output, counted from 0, and gives its rank. Gives -1 for wrong sizes or no such output. */
${heads.shape};

/*
 * weight_bytes holds the weights file, at a multiple of 16. Arrays are row-major. Nothing is allocated or kept, so runs
 * with arenas of their own may overlap. Gives 0; 1 for sizes that the model cannot take; 2 for an index out of range.
 */
${heads.run};

#ifdef __cplusplus
}
#endif
#endif
`;
  const measured = (failure: number) => `double d[${statements.count}];\n  if (!measure(sizes, d)) return ${failure};`;
  const shapeCase = (shape: readonly string[], i: number) =>
    `if (output == ${i}) { ${shape.map((dim, axis) => `shape[${axis}] = ${dim}; `).join("")}return ${shape.length}; }`;
  const source = `#include "${name}.h"
${translateToC(script.kernels, script.lanes, "static ")}
${HELPERS}
static int measure(${sizes}, double *d) {
${indented(fields.map((field, i) => `if ((d[${i}] = sizes->${field}) < 0 || d[${i}] > INT32_MAX) return 0;`))}
${indented(statements.sizes)}
  return ${statements.arenaBytes} < 0x1p52 && ${statements.arenaBytes} < (double)(SIZE_MAX / 2);
}

${heads.arena} {
  ${measured(0)}
  return (size_t)${statements.arenaBytes} + ${ALIGNMENT};
}

${heads.shape} {
  ${measured(-1)}
${indented(statements.outputShapes.map(shapeCase))}
  return -1;
}

${heads.run} {
  ${measured(1)}
  const void *inputs[] = {${[...ins, 0].join(", ")}};
  void *outputs[] = {${outs.join(", ")}};
  const intptr_t weights = (intptr_t)weight_bytes, arena = ((intptr_t)arena_bytes + ${ALIGNMENT - 1}) & -${ALIGNMENT};
${indented(statements.run)}
  return 0;
}
`;
  return { source, header };
}
