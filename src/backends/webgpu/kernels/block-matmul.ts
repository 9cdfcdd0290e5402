/** A product with weights of a few bits. They stay packed in memory, and the rows stay floats. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { BlockMatmulSpec } from "../../../plan/kernel-calls.ts";
import { range } from "../../../tensor/shape.ts";
import { multiply } from "../products/multiply.ts";
import { returnQuad } from "../products/quads.ts";
import type { Schedule } from "../schedule.ts";
import { hasVectors, type Shader } from "../wgsl/shader.ts";
import { float } from "../wgsl/types.ts";
import { matrixProduct } from "./matmul.ts";

/** Statements that define the `scale` and the `zero` of the block that holds `term` of a column. */
function blockCode(k: Shader, { scales, zeros, levels, bits, blockSize }: BlockMatmulSpec, column: string): string {
  const index = [`term / ${blockSize}`, column];
  const zero = zeros ? `f32(${k.load(zeros, index)})` : float(levels ? 0 : 2 ** (bits - 1));
  return `let scale = ${k.load(scales, index)}; let zero = ${zero};`;
}

/** Four weights of a word, from its bit `first` on, before they are scaled. */
function fieldsOf(k: Shader, { bits, levels }: BlockMatmulSpec, word: string, first: string): string {
  const shifts = (levels ? [1, 0, 3, 2] : range(4)).map((field) => field * bits);
  const fields = `((vec4u(${word} >> ${first}) >> vec4u(${shifts.join(", ")})) & vec4u(${2 ** bits - 1}))`;
  if (!levels) return `(vec4f(${fields}) - zero)`;
  k.declare(`const LEVELS = array(${levels.map(float).join(", ")});`);
  return `${k.function("levels", "(i: vec4u) -> vec4f { return vec4f(LEVELS[i.x], LEVELS[i.y], LEVELS[i.z], LEVELS[i.w]); }")}(${fields})`;
}

export function blockMatmul(s: Schedule, spec: BlockMatmulSpec): void {
  const { a, words, bits, depth, blockSize, output, epilogue } = spec;
  const perWord = 32 / bits;
  const asMatrix = (view: View) => D.broadcastLayout(view, [1, ...view.shape]);
  const product = matrixProduct({
    a: asMatrix({ ...a, shape: a.shape.with(-1, depth) }),
    b: words,
    output: asMatrix(output),
    epilogue: { ...epilogue, inputs: epilogue.inputs.map(asMatrix) },
  });
  const right = {
    isAlongTerms: true,
    quad: (k: Shader) => /* wgsl */ `${blockCode(k, spec, "line")}
  let word = u32(${k.load(words, [`term / ${perWord}`, "line"])});
  ${returnQuad(k, `${fieldsOf(k, spec, "word", `u32(term % ${perWord} * ${bits})`)} * scale`, "float32", depth)}`,
  };
  // A run lies within one block, so it is scaled once.
  const wordsPerRun = blockSize >= 4 * perWord && hasVectors(words, 0) ? 4 : 1;
  const terms = wordsPerRun * perWord;
  const code = (k: Shader, left: string) => {
    const index = [`term / ${perWord}`, "column"];
    const steps = range(terms / 4).map((quad) => {
      const fields = fieldsOf(k, spec, `words[${Math.floor((4 * quad) / perWord)}]`, `${(4 * quad * bits) % 32}u`);
      const step = `sum += dot(${left}(batch, row, term + ${4 * quad}), ${fields});`;
      return depth % terms === 0 ? step : `if (term + ${4 * quad} < ${depth}) { ${step} }`;
    });
    return /* wgsl */ `${blockCode(k, spec, "column")}
  let words = vec4u(${wordsPerRun === 4 ? k.load4(words, index) : `u32(${k.load(words, index)})`});
  var sum = 0f;
  ${steps.join("\n  ")}
  return sum * scale;`;
  };
  multiply(s, { ...product, name: "block matmul", right, run: { terms, code } });
}
