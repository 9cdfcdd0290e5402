import { Option } from "commander";
import { InputError } from "../../src/errors.ts";
import { formatThreshold, thresholdData } from "../../src/report/fidelity.ts";
import { formatVerification, verificationData } from "../../src/report/verification.ts";
import { ENGINES } from "../../src/runtime/options.ts";
import { verifyEngine } from "../../src/verify/blame.ts";
import type { EngineName } from "../../src/verify/subject.ts";
import { type Verification, verify } from "../../src/verify/verify.ts";
import { type ComparisonOptions, readComparison, withComparisonOptions } from "../comparison.ts";
import { modelCommand } from "../define.ts";
import { type OpenModelOptions, openModel } from "../open-model.ts";
import { parseCosine } from "../specs.ts";
import { answerNo, note, report } from "../terminal.ts";

interface VerifyFlags extends OpenModelOptions, ComparisonOptions {
  readonly engine?: EngineName;
  readonly minCosine?: number;
}

const openOther = (path: string, options: VerifyFlags) => openModel(path, { ...options, sizesMayBeFixed: true });

async function gate(path: string, otherPath: string | undefined, minCosine: number, options: VerifyFlags) {
  if (otherPath === undefined) throw new InputError("--min-cosine compares two models, so name the second one");
  const { input, seed } = options;
  const model = await openModel(path, options);
  const check = await verify(model, await openOther(otherPath, options), { minCosine, input, seed });
  check.notes.forEach(note);
  report(
    options,
    () => thresholdData(check),
    (style) => formatThreshold(check, style),
  );
  if (!check.same) answerNo();
}

async function compare(path: string, otherPath: string | undefined, options: VerifyFlags): Promise<Verification> {
  const { engine } = options;
  if (otherPath === undefined && engine === undefined) {
    throw new InputError("give a second model, or --engine to compare an engine with the reference");
  }
  const model = await openModel(path, options);
  const comparison = await readComparison(model, options);
  if (otherPath === undefined) return verifyEngine(model, engine as EngineName, comparison);
  return verify(model, await openOther(otherPath, options), { ...comparison, engine });
}

export const command = withComparisonOptions(
  modelCommand("verify", "check that two models, or two engines, compute the same", [
    "model.onnx model.opt.onnx",
    "model.onnx model.opt.onnx --input samples/ --atol 1e-3",
    "model.onnx model.int8.onnx --input samples/ --min-cosine 0.99",
    "model.onnx --engine wasm",
    "model.onnx model.opt.onnx --engine onnxruntime",
  ]),
)
  .usage("<model> [other] [options]")
  .argument("[other]", "the model to compare with it")
  .addOption(
    new Option("--engine <name>", "run the other model on this engine, or else the one model").choices([
      ...ENGINES.filter((name) => name !== "reference" && name !== "auto"),
      "onnxruntime",
    ]),
  )
  .addOption(
    new Option("--min-cosine <number>", "ask only for this cosine on each sample, as of a quantised model")
      .argParser(parseCosine)
      .conflicts(["engine", "atol", "rtol"]),
  )
  .action(async (path: string, otherPath: string | undefined, options: VerifyFlags) => {
    if (options.minCosine !== undefined) return gate(path, otherPath, options.minCosine, options);
    const verification = await compare(path, otherPath, options);
    report(
      options,
      () => verificationData(verification),
      (style) => formatVerification(verification, style),
    );
    if (!verification.same) answerNo();
  });
