/** Which config each model has, and what that config says about it. */
import { host } from "#host";
import { quote } from "../errors.ts";
import { type Config, configOf, findConfig, type Ignore, readConfig } from "./config.ts";
import { covers } from "./glob.ts";
import { folderOf, liesIn, pathFrom } from "./paths.ts";
import type { Policy } from "./policy.ts";
import { Selection } from "./selection.ts";

/** A config as it applies to one file. */
export interface FileConfig {
  readonly rules: NonNullable<Config["rules"]>;
  readonly policy: Policy;
  readonly ignores: readonly Ignore[];
}

const isCovered = ({ folder = "." }: Config, globs: readonly string[], file: string) =>
  file !== "" && globs.some((glob) => glob !== "" && covers(glob, pathFrom(folder, file)));

/** `file` is empty for a model that was not given by its path. */
export function configFor(config: Config, file: string): FileConfig {
  const { overrides = [], ignore = [] } = config;
  const layers = [config, ...overrides.filter(({ files }) => isCovered(config, files, file))];
  return {
    rules: Object.assign({}, ...layers.map(({ rules }) => rules)),
    policy: Object.assign({}, ...layers.map(({ policy }) => policy)),
    ignores: ignore.filter(({ files }) => !files || isCovered(config, files, file)),
  };
}

export const ignoresWholeFile = ({ ignores }: FileConfig): boolean =>
  ignores.some(({ rules, nodes, tensors }) => !rules && !nodes && !tensors);

/** The globs of `overrides` that match no model. One that matches a model outside this run is no mistake. */
export function unmatchedGlobs(config: Config, linted: readonly string[]): string[] {
  const { overrides = [], folder = "." } = config;
  const isMatched = (glob: string) =>
    linted.some((file) => isCovered(config, [glob], file)) ||
    (glob !== "" && !glob.startsWith("/") && new Selection(glob, folder).models().length > 0);
  return [...new Set(overrides.flatMap(({ files }) => files))].filter((glob) => !isMatched(glob));
}

/** A config, with the models of a run to which it applies. */
export interface ConfigScope {
  /** Undefined if it is no file. */
  readonly path?: string;
  readonly config: Config;
  readonly files: string[];
}

async function mainScope(given: string | object | undefined): Promise<ConfigScope> {
  if (typeof given === "object") return { config: configOf(given), files: [] };
  const found = findConfig(".");
  const path = given ?? (found && pathFrom(".", found));
  return { path, config: path === undefined ? {} : await readConfig(path), files: [] };
}

/**
 * Sorts models by their configs. The first scope has the config that is `given`, or else the working folder's. Unless
 * one is given, a model that has a config nearer to it gets that one.
 */
export async function scopesOf(
  files: readonly string[],
  given: string | object | undefined,
  onNote: (note: string) => void,
): Promise<ConfigScope[]> {
  const main = await mainScope(given);
  const others = new Map<string, ConfigScope>();
  for (const file of files) {
    const found = findConfig(folderOf(file));
    const isMain =
      main.path !== undefined && found !== undefined && host.identityOf(found) === host.identityOf(main.path);
    // The working folder's config takes the place of those above it.
    const isAboveMain = given === undefined && main.path !== undefined && found && liesIn(folderOf(found), main.path);
    if (found === undefined || isMain || isAboveMain || ignoresWholeFile(configFor(main.config, file))) {
      main.files.push(file);
      continue;
    }
    const path = pathFrom(".", found);
    if (given !== undefined) {
      if (!liesIn(folderOf(found), ".")) onNote(`${quote(path)} is not read, because another config was given`);
      main.files.push(file);
      continue;
    }
    const scope = others.get(path) ?? { path, config: await readConfig(path), files: [] };
    others.set(path, scope);
    scope.files.push(file);
    if (main.path) onNote(`the models beside and below ${quote(path)} have that config, and not ${quote(main.path)}`);
  }
  return [main, ...others.values()];
}
