/** The options of the commands that run a model. */
import { Option } from "commander";
import { ENGINES } from "../src/runtime/options.ts";
import { parseCount } from "./specs.ts";

export const inputOption = (description: string) => new Option("--input <[name=]path...>", description);

export const engineOption = (byDefault = "wasm, or auto for a prepared folder") =>
  new Option("--engine <name>", `what runs the model (default: ${byDefault})`).choices(ENGINES);

export const threadsOption = () =>
  new Option("--threads <count>", "how many CPU threads to use (default: one for each core, up to 16)").argParser(
    parseCount,
  );

export const subnormalsOption = () =>
  new Option("--flush-subnormals", "take subnormal floats for 0, as CPUs are slow on them");
