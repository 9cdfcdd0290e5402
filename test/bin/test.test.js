import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readPb, writePb } from "../../src/formats/values/pb.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { fixture, refusal, scratch, tgc, tgcJson } from "./process.js";

const RECORDING = "test_data_set_1/output_0.pb";

function rerecord(folder, change) {
  const path = join(folder, RECORDING);
  writeFileSync(path, writePb("y", change(readPb(readFileSync(path)))));
}

function shift(folder) {
  const shifted = (y) => y.data.map((value) => value + 0.01);
  rerecord(folder, (y) => Tensor.from(shifted(y), y.shape));
}

const CHANGES = {
  cut: (folder) => writeFileSync(join(folder, "model.onnx"), ""),
  extra: (folder) => cpSync(join(folder, RECORDING), join(folder, "test_data_set_1/output_1.pb")),
  good() {},
  loose(folder) {
    shift(folder);
    writeFileSync(join(folder, "data.json"), '\ufeff{"atol": 0.02}\r\n');
  },
  missing: (folder) => rmSync(join(folder, RECORDING)),
  shifted: shift,
  typed: (folder) => rerecord(folder, (y) => y.cast("float64")),
};

function cases() {
  const root = scratch();
  for (const [name, change] of Object.entries(CHANGES)) {
    cpSync(fixture("digits"), join(root, "nested", name), { recursive: true });
    change(join(root, "nested", name));
  }
  return root;
}

test("each case passes or fails by itself", () => {
  const { status, stdout } = tgc("test", cases(), "--json");
  const report = JSON.parse(stdout);
  expect([status, report.passed, report.failed]).toEqual([1, 2, 5]);
  expect(report.cases.map(({ status, reason }) => reason ?? status)).toEqual(
    [/empty/, /no output for output_1/, /^passed/, /^passed/, /no such file/, /set_1.*by up to 1.0e-2/, /float64/].map(
      (pattern) => expect.stringMatching(pattern),
    ),
  );
});

test("options choose the cases, and a given tolerance overrides data.json", () => {
  const options = ["--only", "(good|loose|cut)$", "--skip", "cut$", "--atol", "1e-5", "--engine", "reference"];
  expect(tgc("test", cases(), ...options).stdout).toMatch(/^FAIL .*loose\n.*\n1 passed, 1 failed, 1 skipped\n$/);
});

test("a case that is named twice runs once", () => {
  expect(tgcJson("test", fixture("digits"), fixture("digits"))).toMatchObject({ passed: 1, failed: 0 });
});

test("running nothing is no success", () => {
  expect(refusal("test", scratch())).toContain("holds no case");
  expect(refusal("test", fixture("digits"), "--only", "^$")).toContain("no case to run");
});

test("an --only that matches no case is refused, though another matches", () => {
  expect(refusal("test", fixture("digits"), "--only", "digits", "--only", "dgits")).toContain(
    '"dgits" matches no case',
  );
});
