import { Command } from "commander";
import manifest from "../package.json" with { type: "json" };
import { BACKGROUND_FLAG } from "../src/host/node-background.ts";
import { protectFilesInUse } from "../src/host/node-protection.ts";
import { collect } from "./define.ts";
import { showProgress } from "./progress.ts";
import { fail, watchStreams } from "./terminal.ts";

const analyse = () => import("./commands/analyse.ts");

const COMMANDS = new Map<string, () => Promise<{ command: Command }>>([
  ["analyse", analyse],
  ["analyze", analyse],
  ["view", () => import("./commands/view.ts")],
  ["optimize", () => import("./commands/optimize.ts")],
  ["quantize", () => import("./commands/quantize.ts")],
  ["lint", () => import("./commands/lint.ts")],
  ["verify", () => import("./commands/verify.ts")],
  ["diff", () => import("./commands/diff.ts")],
  ["reduce", () => import("./commands/reduce.ts")],
  ["run", () => import("./commands/run.ts")],
  ["test", () => import("./commands/test.ts")],
  ["bench", () => import("./commands/bench.ts")],
  ["prepare", () => import("./commands/prepare.ts")],
  ["compile", () => import("./commands/compile.ts")],
  ["grad", () => import("./commands/grad.ts")],
  ["convert", () => import("./commands/convert.ts")],
  ["merge", () => import("./commands/merge.ts")],
  ["stream", () => import("./commands/stream.ts")],
  ["shim", () => import("./commands/shim.ts")],
]);

/** A command brings much of the library with it. Only help and suggestions need them all. */
function loadersFor(word: string) {
  if (word === "--version" || word === "-V") return [];
  const named = COMMANDS.get(word);
  return named ? [named] : new Set(COMMANDS.values());
}

/** Every command takes plugins, and has them before it reads anything. */
function withPlugins(command: Command): Command {
  return command
    .option("--plugin <module>", "load operators and rules from a file or a package; may be repeated", collect)
    .hook("preAction", async () => {
      const { plugin } = command.opts<{ plugin?: string[] }>();
      if (plugin) await (await import("./plugins.ts")).loadPlugins(plugin);
    });
}

async function main(): Promise<void> {
  if (process.argv[2] === BACKGROUND_FLAG) return (await import("./background.ts")).buildForSession(process.argv[3]);
  const program = new Command("tgc")
    .description(manifest.description)
    .version(manifest.version)
    .addHelpText("after", "\nExamples:\n  tgc analyse model.onnx\n  tgc optimize --help")
    .exitOverride();
  for (const load of loadersFor(process.argv[2]))
    program.addCommand(withPlugins((await load()).command).exitOverride());
  await program.parseAsync();
}

protectFilesInUse();
watchStreams();
showProgress();
process.on("uncaughtException", (error) => process.exit(fail(error)));
main().catch((error) => {
  process.exitCode = fail(error);
});
