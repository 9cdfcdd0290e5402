import type { OutletId } from "../../src/graph/ids.ts";
import { type Match, type Pattern, replaceMatch } from "../../src/rewrite/pattern.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { type Rule, rule } from "../../src/rewrite/rule.ts";
import type { DType } from "../../src/tensor/dtype.ts";

/** The types for which every runtime has the fused ops. Their attributes are float32, too coarse for float64. */
export const FUSED_TYPES: readonly DType[] = ["float32", "float16"];

/** Before this opset, attributes say how arithmetic broadcasts. */
export const NUMPY_BROADCASTING = 7;

interface Fusion extends Pick<Rule, "name" | "equation" | "on"> {
  /** The op that the model's opset must have. */
  readonly needs?: string;
  readonly pattern: Pattern;
  build(match: Match, patch: Rewriter): OutletId | undefined;
}

/** A rule that replaces a pattern of float ops. */
export const fusion = ({ needs, pattern, build, ...heading }: Fusion): Rule =>
  rule({
    ...heading,
    exact: false,
    rewrite(node, patch) {
      if (node.op.version < NUMPY_BROADCASTING || !FUSED_TYPES.includes(patch.dtype(node.output()))) return;
      if (needs && !patch.offers(needs)) return;
      return replaceMatch(patch, node, pattern, (match) => build(match, patch));
    },
  });
