import { Option } from "commander";
import { InputError } from "../../src/errors.ts";
import { formatVerification, verificationData } from "../../src/report/verification.ts";
import { ENGINES } from "../../src/runtime/options.ts";
import { verifyEngine } from "../../src/verify/blame.ts";
import type { EngineName } from "../../src/verify/subject.ts";
import { type Verification, verify } from "../../src/verify/verify.ts";
import { type ComparisonOptions, readComparison, withComparisonOptions } from "../comparison.ts";
import { modelCommand } from "../define.ts";
import { type OpenModelOptions, openModel } from "../open-model.ts";
import { answerNo, report } from "../terminal.ts";

interface VerifyFlags extends OpenModelOptions, ComparisonOptions {
  readonly engine?: EngineName;
}

async function compare(path: string, otherPath: string | undefined, options: VerifyFlags): Promise<Verification> {
  const { engine } = options;
  if ((otherPath === undefined) === (engine === undefined)) {
    throw new InputError("give either a second model, or --engine to compare an engine with the reference");
  }
  const model = await openModel(path, options);
  const comparison = await readComparison(model, options);
  if (engine) return verifyEngine(model, engine, comparison);
  return verify(model, await openModel(otherPath as string, { ...options, sizesMayBeFixed: true }), comparison);
}

export const command = withComparisonOptions(
  modelCommand("verify", "check that two models, or two engines, compute the same", [
    "model.onnx model.opt.onnx",
    "model.onnx model.opt.onnx --input samples/ --atol 1e-3",
    "model.onnx --engine wasm",
  ]),
)
  .usage("<model> [other] [options]")
  .argument("[other]", "the model to compare with it")
  .addOption(
    new Option("--engine <name>", "compare this engine with the reference, on one model").choices(
      ENGINES.filter((name) => name !== "reference" && name !== "auto"),
    ),
  )
  .action(async (path: string, otherPath: string | undefined, options: VerifyFlags) => {
    const verification = await compare(path, otherPath, options);
    report(
      options,
      () => verificationData(verification),
      (style) => formatVerification(verification, style),
    );
    if (!verification.same) answerNo();
  });
