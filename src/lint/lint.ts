/** Lints one model. */
import { LOAD_OPTIONS, type LoadOptions, type ModelSource } from "../formats/load.ts";
import type { Model } from "../graph/model.ts";
import { checkOptions } from "../options.ts";
import { check, findingsOf } from "./check.ts";
import { configOf } from "./config.ts";
import { configFor, ignoresWholeFile } from "./configs.ts";
import { examineOld } from "./old-models.ts";
import type { Finding } from "./rule.ts";
import { examine } from "./subject.ts";

export interface LintOptions extends LoadOptions {
  /** What tgc.config.json would hold. */
  readonly config?: object;
  /** The model that this one is to replace. */
  readonly against?: ModelSource | Model;
}

/** Every finding in a model, errors first. A file that is no model is a finding too. */
export async function lint(source: ModelSource | Model, options: LintOptions = {}): Promise<Finding[]> {
  checkOptions("lint", options, { ...LOAD_OPTIONS, config: "other", against: "other" });
  const against = options.against === undefined ? undefined : await examineOld(options.against);
  const file = typeof source === "string" || source instanceof URL ? String(source) : "";
  const config = configFor(configOf(options.config ?? {}), file);
  return ignoresWholeFile(config) ? [] : findingsOf(file, check(await examine(source, options), config, against));
}
