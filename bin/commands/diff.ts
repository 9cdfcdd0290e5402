import { diffData, formatDiff } from "../../src/report/diff.ts";
import { diff } from "../../src/surgery/diff/diff.ts";
import { modelCommand } from "../define.ts";
import { type OpenModelOptions, openModel } from "../open-model.ts";
import { answerNo, report } from "../terminal.ts";

interface DiffFlags extends OpenModelOptions {
  readonly all?: boolean;
}

export const command = modelCommand("diff", "list what has changed from one model to another", [
  "old.onnx new.onnx",
  "model.onnx model.opt.onnx --all",
])
  .usage("<model> <other> [options]")
  .argument("<other>", "the model to compare with it")
  .option("--all", "list every change, and not only the first few of each kind")
  .action(async (path: string, otherPath: string, options: DiffFlags) => {
    const before = await openModel(path, { ...options, skims: true });
    const changes = diff(before, await openModel(otherPath, { ...options, skims: true, sizesMayBeFixed: true }));
    report(
      options,
      () => diffData(changes),
      (style) => formatDiff(changes, style, options.all),
    );
    if (!changes.same) answerNo();
  });
