import { contextOf } from "../../src/analysis/node-context.ts";
import type { CheckedPremises } from "../../src/analysis/premises.ts";
import { appendingGroupQuery, mayAppend } from "../../src/ops/microsoft/group-query.ts";
import { type Rule, rule } from "../../src/rewrite/rule.ts";
import { expanded } from "./expand.ts";

/**
 * A GroupQueryAttention puts its new keys wherever each sequence ends. Unless a batch is padded, that is the end of the
 * past, and then the cache can grow in place. The result fails a run in which it is not.
 */
export const appendToCaches = (premises: CheckedPremises): Rule =>
  rule({
    name: "append-to-caches",
    equation: "present = concat(past, new), where every sequence is as long as both",
    exact: true,
    on: ["com.microsoft.GroupQueryAttention"],
    rewrite(node, patch) {
      if (!mayAppend(contextOf(patch.model, node))) return;
      const result = expanded(node, patch, appendingGroupQuery);
      if (result) premises.isSpeculative = true;
      return result;
    },
  });
