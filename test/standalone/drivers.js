/** Builds a model with `tgc compile`, and runs what that wrote, as a user would. */
import { execFileSync, spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { tensorFromBytes, tensorToBytes } from "../../src/tensor/bytes.ts";
import { Tensor } from "../../src/tensor/tensor.ts";

/** `ports` are a session's. Each driver gives a function from tensors by name to the outputs in order. */
export async function wasmDriver(folder, { outputs }) {
  const model = await (await import(pathToFileURL(join(folder, "model.mjs")))).load();
  return (feeds) => {
    const results = model.run(
      Object.fromEntries(Object.entries(feeds).map(([name, { data, shape }]) => [name, { data, shape }])),
    );
    return outputs.map(({ name, fact }) => Tensor.from(results[name].data, results[name].shape, fact.dtype));
  };
}

const main = (inputs, outputs) => `#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "model.h"
static void *slurp(const char *name) {
  FILE *file = fopen(name, "rb");
  fseek(file, 0, SEEK_END);
  long size = ftell(file);
  void *bytes = malloc(size + 1);
  rewind(file);
  return fread(bytes, 1, size, file) == size ? bytes : 0;
}
int main(void) {
  model_sizes *sizes = slurp("sizes");
  size_t room = model_arena_bytes(sizes);
  if (!room) return 1;
  int64_t shapes[${outputs.length}][MODEL_MAX_RANK], counts[${outputs.length}];
  void *results[${outputs.length}];
  for (int k = 0; k < ${outputs.length}; k++) {
    int rank = model_output_shape(sizes, k, shapes[k]);
    counts[k] = 8;
    for (int axis = 0; axis < rank; axis++) counts[k] *= shapes[k][axis], printf("%lld ", (long long)shapes[k][axis]);
    puts("");
    results[k] = calloc(counts[k] + 1, 1);
  }
  int status = model_run(slurp("model.weights"), memset(malloc(room), 0xff, room), sizes,
    ${[...inputs.map((_, k) => `slurp("in${k}")`), ...outputs.map((_, k) => `results[${k}]`)].join(", ")});
  for (int k = 0; k < ${outputs.length}; k++) {
    char name[16];
    sprintf(name, "out%d", k);
    fwrite(results[k], 1, counts[k], fopen(name, "wb"));
  }
  return status;
}`;

export function cDriver(folder, { inputs, outputs }) {
  writeFileSync(join(folder, "main.c"), main(inputs, outputs));
  // The flags are those that the header tells its reader to use.
  const flags = readFileSync(join(folder, "model.h"), "utf8")
    .match(/cc (.*) -c/)[1]
    .split(" ");
  const [cc, ...args] = (process.env.CC || "cc").split(" ");
  execFileSync(cc, [...args, ...flags, "-Werror", "main.c", "model.c", "-lm", "-o", "main"], { cwd: folder });
  return (feeds) => {
    const axes = inputs.flatMap(({ name, fact }) => fact.shape.map((dim, axis) => [dim.key, feeds[name].shape[axis]]));
    const sizes = [...new Map(axes.filter(([key]) => key !== undefined)).values(), 0];
    writeFileSync(join(folder, "sizes"), BigInt64Array.from(sizes, BigInt));
    for (const [k, { name }] of inputs.entries()) writeFileSync(join(folder, `in${k}`), tensorToBytes(feeds[name]));
    const { status, stdout } = spawnSync("./main", { cwd: folder, encoding: "utf8" });
    if (status !== 0)
      throw new RangeError(["", "cannot take these sizes", "an index is out of range"][status] ?? "crashed");
    const shapes = stdout.split("\n").map((line) => line.split(" ").filter(Boolean).map(Number));
    return outputs.map(({ fact }, k) =>
      tensorFromBytes(fact.dtype, shapes[k], new Uint8Array(readFileSync(join(folder, `out${k}`)))),
    );
  };
}
