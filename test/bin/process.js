/** Runs the built command, in scratch folders. */
import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished } from "vitest";
import { save } from "../../src/formats/save.ts";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const BIN = join(ROOT, "dist/tgc.js");
export const fixture = (path) => join(ROOT, "fixtures", path);
export const DIGITS = fixture("digits/model.onnx");

export const node = (args, options) => spawnSync(process.execPath, args, { encoding: "utf8", ...options });
export const tgc = (...args) => node([BIN, ...args]);

/** The JSON of a command that must succeed. */
export function tgcJson(...args) {
  const { status, stdout, stderr } = tgc(...args, "--json");
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout);
}

/** The message of a command that must be refused. */
export function refusal(...args) {
  const { status, stdout, stderr } = tgc(...args);
  expect({ status, stdout }, stderr).toEqual({ status: 2, stdout: "" });
  expect(stderr).not.toMatch(/^\s+at /m);
  return stderr;
}

/** A folder that lasts as long as the test. */
export function scratch() {
  const folder = mkdtempSync(join(tmpdir(), "tgc-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

export async function saved(model) {
  const path = join(scratch(), "model.onnx");
  await save(model, path);
  return path;
}
