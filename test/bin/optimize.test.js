import { copyFileSync, readdirSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import onnxProto from "onnx-proto";
import { expect, test } from "vitest";
import { DIGITS, fixture, refusal, scratch, tgc, tgcJson } from "./process.js";

const CHAIN = fixture("layout/transpose_chain/model.onnx");
const read = (path) => onnxProto.onnx.ModelProto.decode(readFileSync(path));

function copyOf(source, name) {
  const folder = scratch();
  copyFileSync(source, join(folder, name));
  return [join(folder, name), folder];
}

test("the default output lies beside the input, which stays as it was", () => {
  const [path, folder] = copyOf(CHAIN, "net.v2.onnx");
  const { status, stdout } = tgc("optimize", path);
  expect(status).toBe(0);
  expect(readdirSync(folder).sort()).toEqual(["net.v2.onnx", "net.v2.opt.onnx"]);
  expect(readFileSync(path)).toEqual(readFileSync(CHAIN));
  const [before, after] = [path, join(folder, "net.v2.opt.onnx")].map((file) => read(file).graph.node.length);
  expect(after).toBeLessThan(before);
  expect(stdout).toMatch(new RegExp(`^Nodes +${before} +${after} +-${before - after}$`, "m"));
});

test("the default output is refused where the input is a link to it", () => {
  const [target, folder] = copyOf(CHAIN, "net.opt.onnx");
  symlinkSync(target, join(folder, "net.onnx"));
  expect(refusal("optimize", join(folder, "net.onnx"))).toContain("-o");
  expect(readFileSync(target)).toEqual(readFileSync(CHAIN));
});

test("-o may name the input", () => {
  const [path] = copyOf(CHAIN, "net.onnx");
  const { input, output } = tgcJson("optimize", path, "-o", path);
  expect(input).toMatchObject({ bytes: statSync(CHAIN).size, nodes: read(CHAIN).graph.node.length });
  expect(output).toMatchObject({ bytes: statSync(path).size, nodes: read(path).graph.node.length });
});

test("notes go to stderr", () => {
  const path = fixture("traps/initializer_overridable/model.onnx");
  expect(tgc("optimize", path, "-o", join(scratch(), "out.onnx")).stderr).toMatch(/^note: .*freeze/);
});

test("convert keeps the model, through JSON too", () => {
  const [json, onnx] = ["digits.json", "digits.onnx"].map((name) => join(scratch(), name));
  expect(tgc("convert", DIGITS, "-o", json).stdout).toContain(`Wrote ${json}`);
  tgcJson("convert", json, "-o", onnx);
  expect(read(onnx).toJSON()).toEqual(read(DIGITS).toJSON());
});

test("--check with no rule left is refused, as it would pass any model", () => {
  const names = tgcJson("optimize", "--list-rules").rules.map(({ name }) => name);
  expect(refusal("optimize", DIGITS, "--check", "--skip", names.join())).toContain("no rule to run");
});
