/** All that the command prints. Results go to stdout; notes and errors go to stderr. */

import { Chalk } from "chalk";
import { CommanderError } from "commander";
import { PluginError, printable, TgcError } from "../src/errors.ts";
import { formatJson } from "../src/report/json.ts";
import type { Style } from "../src/report/text.ts";
import { clearProgress } from "./progress.ts";

const EXIT = { done: 0, no: 1, unusable: 2, bug: 3 };

/** How V8 refuses an allocation. */
const OUT_OF_MEMORY =
  /allocation failed|could not allocate|out of memory|invalid (typed array|array buffer|string) length/i;

function styleOf({ isTTY }: NodeJS.WriteStream): Style {
  return new Chalk({ level: isTTY && !process.env.NO_COLOR && process.env.TERM !== "dumb" ? 1 : 0 });
}

export function print(format: (style: Style) => string): void {
  process.stdout.write(`${format(styleOf(process.stdout))}\n`);
}

/** Prints a result: `data` under `--json`, else as `format` words it. */
export function report(options: { json?: boolean }, data: () => unknown, format: (style: Style) => string): void {
  clearProgress();
  print(options.json ? () => formatJson(data()) : format);
}

function say(label: string, message: string): void {
  clearProgress();
  process.stderr.write(`${label} ${message.split("\n").map(printable).join("\n")}\n`);
}

export function note(message: string): void {
  say(styleOf(process.stderr).yellow("note:"), message);
}

/** The command did its work, and the answer is no. */
export function answerNo(): void {
  process.exitCode = EXIT.no;
}

/** Prints an error, and gives the exit status that it stands for. */
export function fail(error: unknown): number {
  // Commander has printed its own.
  if (error instanceof CommanderError) return error.exitCode === 0 ? EXIT.done : EXIT.unusable;
  const label = styleOf(process.stderr).red("error:");
  if (error instanceof TgcError || error instanceof PluginError) {
    say(label, error.message);
    return EXIT.unusable;
  }
  if (error instanceof RangeError && OUT_OF_MEMORY.test(error.message)) {
    say(label, `the model needs more memory than tgc can get (${error.message})`);
    return EXIT.unusable;
  }
  say(label, `this is a bug in tgc; please report it with the model\n${error instanceof Error ? error.stack : error}`);
  return EXIT.bug;
}

/** A reader that has gone, as in `tgc analyse model.onnx | head`, is no error. A full disk is one. */
export function watchStreams(): void {
  process.stdout.on("error", ({ code, message }: NodeJS.ErrnoException) => {
    if (code !== "EPIPE") process.exitCode = fail(new TgcError(`cannot write to standard output: ${message}`));
  });
  // There is nowhere left to say that stderr failed, and the work should still be finished.
  process.stderr.on("error", () => {});
}
