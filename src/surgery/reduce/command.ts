/** Tells whether a user's command fails on a test case in the way that it did on the original. */
import { host } from "#host";
import { InputError } from "../../errors.ts";
import type { CommandResult } from "../../host/processes.ts";
import { casePaths, writeCase } from "./case-files.ts";
import type { TestCase } from "./cut.ts";

export interface CommandOptions {
  /** A run counts as a failure only if what it prints matches this. It may then even exit with 0. */
  readonly match?: RegExp | string;
  /** The seconds after which a run is stopped. If the first run is stopped, hanging is the failure. */
  readonly timeout?: number;
  /** Ends the search, which then gives the smallest model so far. */
  readonly signal?: AbortSignal;
}

export interface Failure {
  /** The exit status, the name of the signal that ended the command, or "timeout". */
  readonly ending: number | string;
  /** The line of its output that says most. */
  readonly message: string;
}

/** Without `timeout`, the seconds for the first run. A later one gets `SLOWDOWN` times as long as that took. */
const FIRST_SECONDS = 300;
const SLOWDOWN = 10;
const LEAST_SECONDS = 30;

const MAX_MESSAGE = 300;

export const describeEnding = (ending: Failure["ending"]): string =>
  typeof ending === "number" ? `exits with ${ending}` : ending === "timeout" ? "hangs" : `is ended by ${ending}`;

function patternOf(match: RegExp | string): RegExp {
  try {
    // With the flags g and y, a pattern would start where it last stopped.
    return new RegExp(match, typeof match === "string" ? "m" : match.flags.replace(/[gy]/g, ""));
  } catch (error) {
    throw new InputError(`the pattern to match cannot be used: ${(error as Error).message}`);
  }
}

/** Where `{}` is an argument of its own, one inside another argument is left alone, as it may be part of a script. */
function withPaths(command: readonly string[], folder: string): string[] {
  const { model, data } = casePaths(folder);
  const paths: Record<string, string> = {
    "{}": command.includes("{}") ? "{}" : model,
    "{inputs}": data,
    "{case}": folder,
  };
  const words = command.map((word) =>
    word === "{}" ? model : word.replace(/\{(inputs|case)?\}/g, (name) => paths[name]),
  );
  return command.some((word) => /\{(case)?\}/.test(word)) ? words : [...words, model];
}

export class CommandTest {
  /** On the original. */
  first?: Failure;
  /** On the last case that failed in the same way. */
  latest?: Failure;
  private readonly pattern?: RegExp;
  private seconds: number;

  constructor(
    private readonly command: readonly string[],
    private readonly options: CommandOptions,
  ) {
    const { match, timeout = FIRST_SECONDS } = options;
    if (!command[0] || !command.every((word) => typeof word === "string")) {
      throw new InputError("the command must be a program and its arguments, each as a string");
    }
    if (!(timeout > 0)) throw new InputError("the timeout must be a number of seconds above 0");
    this.pattern = match === undefined ? undefined : patternOf(match);
    this.seconds = timeout;
  }

  /** The first case is the original, and it throws if that does not fail. */
  async fails(testCase: TestCase): Promise<boolean> {
    const result = await this.run(testCase);
    const { ending, output, seconds } = result;
    if (!this.first) {
      this.requireFailure(result);
      if (this.options.timeout === undefined) this.seconds = Math.max(SLOWDOWN * seconds, LEAST_SECONDS);
    } else if (ending !== this.first.ending || this.pattern?.test(output) === false) return false;
    this.latest = { ending, message: this.messageIn(output) };
    this.first ??= this.latest;
    return true;
  }

  /** Whether the last failure reads otherwise than the first, apart from its numbers, with no pattern to vouch for it. */
  get hasDrifted(): boolean {
    const [first, latest] = [this.first, this.latest].map((failure) => failure?.message.replace(/\d+/g, "0"));
    return !this.pattern && first !== latest;
  }

  private run(testCase: TestCase): Promise<CommandResult> {
    const { command, seconds } = this;
    const { signal } = this.options;
    return host.processes.inScratchFolder(async (folder) => {
      await writeCase(testCase, casePaths(folder));
      const result = await host.processes.run(withPaths(command, folder), { seconds, signal });
      signal?.throwIfAborted();
      return { ...result, output: result.output.replaceAll(folder, "…") };
    });
  }

  private messageIn(output: string): string {
    const lines = output.split("\n").flatMap((line) => line.trim() || []);
    const isTelling = (line: string) =>
      this.pattern?.test(line) ?? (/error|fail/i.test(line) && !line.startsWith("at "));
    return (lines.findLast(isTelling) ?? lines.at(-1) ?? "").slice(0, MAX_MESSAGE);
  }

  private requireFailure({ ending, output }: CommandResult): void {
    const message = this.messageIn(output);
    const printed = message ? `\n  it printed: ${message}` : "";
    if (ending === "timeout" && this.options.timeout === undefined) {
      throw new InputError(
        `the command was still running after ${FIRST_SECONDS} s: allow more with --timeout, or give a short one if hanging is the failure${printed}`,
      );
    }
    if (this.pattern?.test(output) === false) {
      throw new InputError(
        `the command ${describeEnding(ending)} on the whole model, but prints nothing that matches ${this.pattern}${printed}`,
      );
    }
    if (!this.pattern && ending === 0) {
      throw new InputError(
        `the command does not fail on the whole model: it must exit with a status other than 0, or print what --match names${printed}`,
      );
    }
  }
}
