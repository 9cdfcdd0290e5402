/** The options of the commands that run a model. */
import { Option } from "commander";
import { ENGINES } from "../src/runtime/options.ts";
import { parseCount } from "./specs.ts";

export const inputOption = (description: string) => new Option("--input <[name=]path...>", description);

export const engineOption = () => new Option("--engine <name>", "what runs the model").choices(ENGINES).default("wasm");

export const threadsOption = () =>
  new Option("--threads <count>", "how many threads to use (default: one for each core)").argParser(parseCount);
