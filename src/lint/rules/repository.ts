/** The rules about a set of files. `lintFiles` finds their breaches, so they find nothing in a model. */
import type { LintRule } from "../rule.ts";

export const unmatchedOverride: LintRule = {
  id: "unmatched-override",
  severity: "error",
  description: "A glob in the config's `overrides` matches no model, so its rules and policy apply to nothing.",
  fix: "Correct the glob, which starts at the config's folder, or remove it.",
  check: () => [],
};

export const uncomparedModel: LintRule = {
  id: "uncompared-model",
  severity: "error",
  description: "The old version of a model cannot be read from the folder or commit, so nothing was compared.",
  fix: "Make the old version available. If it is broken for good, turn this rule off for the model in `overrides`.",
  check: () => [],
};

export const removedModel: LintRule = {
  id: "removed-model",
  severity: "warning",
  description:
    "A model of the old folder or commit is gone. If it has moved, it was not compared with its old version.",
  fix: "Check that no caller needs it. Compare a model that has moved with `--against FILE`.",
  check: () => [],
};

export const REPOSITORY_RULES = [unmatchedOverride, uncomparedModel, removedModel];
