/** Folders and git repositories of models, for tests of `lintFiles`. */
import { execFileSync } from "node:child_process";
import { mkdirSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { lintFiles } from "../../src/lint/lint-files.ts";
import { scratch } from "../bin/process.js";
import { graph, n, value, weight } from "./graphs.js";

const PATH_OPTIONS = ["config", "against", "baseline"];

/** `files` gives each path its bytes, its text or its JSON. `null` deletes it. */
export function project(files = {}) {
  const root = realpathSync(scratch());
  const at = (path) => join(root, path);
  const git = (...args) =>
    execFileSync(
      "git",
      ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false", ...args],
      {
        cwd: root,
        stdio: "pipe",
      },
    );
  function write(changes) {
    for (const [path, contents] of Object.entries(changes)) {
      const isRaw = typeof contents === "string" || contents instanceof Uint8Array;
      mkdirSync(dirname(at(path)), { recursive: true });
      if (contents === null) rmSync(at(path));
      else writeFileSync(at(path), isRaw ? contents : JSON.stringify(contents));
    }
  }
  function commit() {
    git("init", "--quiet");
    git("add", "--all");
    git("commit", "--quiet", "--message", "models");
  }
  /** The report, with `found`: its errors and warnings as "file rule". */
  async function lint(paths, options = {}) {
    const placed = Object.entries(options).map(([name, given]) => [
      name,
      PATH_OPTIONS.includes(name) && typeof given === "string" ? at(given) : given,
    ]);
    const report = await lintFiles([paths].flat().map(at), Object.fromEntries(placed));
    const serious = report.findings.filter(({ severity }) => severity !== "note");
    return {
      ...report,
      files: report.files.map((file) => relative(root, file)),
      found: serious.map(({ file, rule }) => `${relative(root, file)} ${rule}`),
    };
  }
  write(files);
  return { root, at, write, commit, lint };
}

export const counting = (name, ...shape) =>
  weight(
    name,
    `float32[${shape.join(", ")}]`,
    Array.from({ length: shape.reduce((a, b) => a * b) }, (_, i) => i),
  );

/** A table of embeddings, with this many rows. */
export const embedding = (rows) =>
  graph([n("Gather", "table ids", "y")], {
    inputs: [value("ids", "int64[seq]")],
    initializers: [counting("table", rows, 2)],
  });

export const RELU = graph([n("Relu", "x", "y")]);
