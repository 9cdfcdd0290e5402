import * as D from "../dims/index.ts";
import { InputError, quote } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import { isStructural } from "../graph/op.ts";
import { Tensor } from "../tensor/tensor.ts";
import { type Expression, requireExpression } from "./expression.ts";
import { type Literal, requireFit, tensorOf } from "./literals.ts";
import type { Variable } from "./sources.ts";

const isVariable = (value: Expression): value is Variable => "contents" in value;

/** The contents of placeholders, for an evaluation. */
export class Feed {
  private readonly tensors = new Map<Expression, Tensor>();

  /** Gives a placeholder its contents, in place of any that it had. A tensor is not copied. */
  add(placeholder: Expression, contents: Literal): this {
    const { name, opCall, fact } = requireExpression(placeholder, "what is fed");
    if (isVariable(placeholder)) throw new InputError(`${quote(name)} is a variable: assign it, do not feed it`);
    if (!isStructural(opCall.op, "Input"))
      throw new InputError(`${quote(name)} is not a placeholder, so cannot be fed`);
    const tensor = contents instanceof Tensor ? contents : tensorOf(contents, fact.dtype);
    requireFit(`the placeholder ${quote(name)}`, fact, Fact.tensor(tensor.dtype, tensor.shape));
    this.tensors.set(placeholder, tensor);
    return this;
  }

  /** The contents of these placeholders and variables. Facts rely on a named size being the same everywhere. */
  contentsOf(sources: readonly Expression[]): Tensor[] {
    const sizes = new Map<string, { size: number; owner: string }>();
    return sources.map((source) => {
      const tensor = isVariable(source) ? source.contents : this.tensors.get(source);
      const owner = quote(source.name);
      if (!tensor)
        throw new InputError(`the placeholder ${owner} (${Fact.format(source.fact)}) is needed, but not fed`);
      for (const [axis, dim] of source.fact.shape?.entries() ?? []) {
        if (typeof dim === "number") continue;
        const name = D.format(dim);
        const size = tensor.shape[axis];
        const first = sizes.get(name) ?? { size, owner };
        if (first.size !== size) {
          throw new InputError(`the size ${quote(name)} is ${first.size} in ${first.owner}, but ${size} in ${owner}`);
        }
        sizes.set(name, first);
      }
      return tensor;
    });
  }
}
