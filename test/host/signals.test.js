import fs from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { BIN, DIGITS, node, scratch, tgc } from "../bin/process.js";

/** Converts a model onto itself, with a signal that comes while the data is written. */
function interrupted(signal, setUp = "") {
  const [folder, hook] = [scratch(), join(scratch(), "hook.mjs")];
  const path = join(folder, "model.json");
  tgc("convert", DIGITS, "-o", path);
  const contents = () => fs.readdirSync(folder).map((name) => [name, fs.readFileSync(join(folder, name), "base64")]);
  const before = contents();
  fs.writeFileSync(
    hook,
    `import fs from "node:fs";
    const { writeSync } = fs;
    fs.writeSync = (...args) => ((fs.writeSync = writeSync), process.kill(process.pid, "${signal}"), writeSync(...args));
    ${setUp}`,
  );
  const ended = node(["--import", pathToFileURL(hook).href, BIN, "convert", path, "-o", path, "--set", "batch=1"]);
  return { ...ended, before, after: contents() };
}

test.each(["SIGINT", "SIGTERM"])("%s leaves the old files, and no others", (name) => {
  const { signal, before, after } = interrupted(name);
  expect({ signal, after }).toEqual({ signal: name, after: before });
});

test("a kill leaves the old files whole", () => {
  const { signal, before, after } = interrupted("SIGKILL");
  expect(signal).toBe("SIGKILL");
  expect(after.filter(([name]) => !name.endsWith(".tmp"))).toEqual(before);
});

test("an application's own handler decides whether to end", () => {
  const ignored = interrupted("SIGINT", 'process.once("SIGINT", () => {});');
  expect(ignored.status).toBe(0);
  expect(ignored.after).not.toEqual(ignored.before);
  const { status, before, after } = interrupted("SIGINT", 'process.on("SIGINT", () => process.exit(7));');
  expect({ status, after }).toEqual({ status: 7, after: before });
});
