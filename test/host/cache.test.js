import fs from "node:fs";
import os from "node:os";
import { basename, join } from "node:path";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { compiler } from "../../src/host/node-compiler.ts";
import { scratch } from "../bin/process.js";
import { hasCompiler } from "../support/native.js";

let folder;
beforeEach(() => {
  folder = join(scratch(), "tgc");
  vi.stubEnv("XDG_CACHE_HOME", join(folder, ".."));
});
afterEach(() => {
  vi.useRealTimers().unstubAllEnvs().restoreAllMocks();
});

const wait = (seconds) => vi.setSystemTime(Date.now() + 1000 * seconds);
const remember = (key, kibibytes = 1) => compiler.remember(key, [new Uint8Array(1024 * kibibytes).fill(7)]);
const present = (...keys) => keys.filter((key) => compiler.recall(key));
const files = () => fs.readdirSync(folder).map((name) => join(folder, name));

describe("records", () => {
  beforeEach(() => {
    vi.stubEnv("CC", "/absent/cc");
  });

  test("need no compiler, and are absent once they are damaged", () => {
    compiler.remember("key", [Uint8Array.of(1, 2), Uint8Array.of(3)]);
    expect([compiler.recall("key"), compiler.recall("other")]).toEqual([Uint8Array.of(1, 2, 3), undefined]);
    for (const length of [34, 5, 0]) {
      fs.truncateSync(files()[0], length);
      expect(present("key")).toEqual([]);
    }
  });

  test("that were used longest ago make room for new ones", () => {
    vi.stubEnv("TGC_CACHE_MB", "1");
    for (const step of [...["a", "b", "c"].map((key) => () => remember(key, 300)), () => present("a")]) {
      step();
      wait(60);
    }
    remember("d", 300);
    remember("too large", 1025);
    expect(present("a", "b", "c", "d", "too large")).toEqual(["a", "c", "d"]);
  });

  test("that have just been used outlast the limit for a moment", () => {
    vi.stubEnv("TGC_CACHE_MB", "0");
    for (const key of ["a", "b"]) remember(key);
    expect(present("a", "b")).toEqual(["a", "b"]);
    wait(60);
    remember("c");
    expect(present("a", "b", "c")).toEqual(["c"]);
  });

  test("are refused a limit that is no size", () => {
    vi.stubEnv("TGC_CACHE_MB", "-1");
    expect(() => remember("a")).toThrow('TGC_CACHE_MB must be a number of MiB, not "-1"');
  });

  test("are not kept for a user without a home", () => {
    vi.stubEnv("XDG_CACHE_HOME", "");
    vi.spyOn(os, "homedir").mockImplementation(() => {
      throw Object.assign(new Error("no such user"), { code: "ERR_SYSTEM_ERROR" });
    });
    remember("a");
    expect(present("a")).toEqual([]);
  });
});

test("pruning takes what killed builds left, and nothing that tgc did not write", () => {
  vi.stubEnv("TGC_CACHE_MB", "0");
  const temporary = () => `tgc-${crypto.randomUUID()}.tmp`;
  const [abandoned, running] = [temporary(), temporary()];
  const foreign = ["notes.tmp", "libm.so", "my.plan", `${"a".repeat(40)}.so.bak`];
  for (const name of [abandoned, running]) {
    fs.mkdirSync(join(folder, name), { recursive: true, mode: 0o700 });
    fs.writeFileSync(join(folder, name, "0.o"), "object");
  }
  for (const name of foreign) fs.writeFileSync(join(folder, name), "mine");
  wait(7200);
  fs.utimesSync(join(folder, running), new Date(), new Date());
  remember("a");
  const left = fs.readdirSync(folder);
  expect(left).toEqual(expect.arrayContaining([...foreign, running]));
  expect(left).not.toContain(abandoned);
});

describe.skipIf(!hasCompiler)("a library", () => {
  const build = () => compiler.build("int answer(void) { return 42; }", []);
  const contentsOf = (path) => compiler.load(path, () => fs.readFileSync(path));

  test("of another compiler serves where there is none, or one that fails", () => {
    const path = build();
    for (const CC of ["/absent/cc", "false"]) {
      vi.stubEnv("CC", CC);
      expect(build()).toBe(path);
    }
  });

  test.each([
    ["truncated", (path) => fs.truncateSync(path, 3000)],
    ["altered", (path) => fs.writeFileSync(path, fs.readFileSync(path).fill(0x31, 2000, 2001))],
    ["deleted", (path) => fs.rmSync(path)],
  ])("that is %s is never opened, and is built again", (_, spoil) => {
    const path = build();
    compiler.build("int other;", []);
    spoil(path);
    const open = vi.fn();
    expect(() => compiler.load(path, open)).toThrow("it is missing or damaged");
    expect(() => compiler.loadAddon(path)).toThrow("it is missing or damaged");
    expect(open).not.toHaveBeenCalled();
    expect(contentsOf(build()).includes("answer")).toBe(true);
  });

  test("loads though another process prunes it at the last moment", () => {
    const path = build();
    const open = vi.fn(() => fs.readFileSync(path));
    open.mockImplementationOnce(() => {
      fs.rmSync(path);
      return fs.readFileSync(path);
    });
    expect(compiler.load(path, open).includes("answer")).toBe(true);
  });

  test("is checked in a copy of the cache too", () => {
    const copy = join(scratch(), basename(build()));
    fs.copyFileSync(build(), copy);
    expect(contentsOf(copy).includes("answer")).toBe(true);
    fs.truncateSync(copy, 3000);
    expect(() => contentsOf(copy)).toThrow("it is missing or damaged");
  });

  test.each([0o770, 0o703, 0o1777])("is not taken from a folder of mode %i, which others can write to", (mode) => {
    build();
    remember("a");
    fs.chmodSync(folder, mode);
    expect(build).toThrow("other users can write to it");
    remember("b");
    expect(present("a")).toEqual([]);
    fs.chmodSync(folder, 0o755);
    expect(present("a", "b")).toEqual(["a"]);
  });

  test("is not taken if others can write to its file", () => {
    fs.chmodSync(build(), 0o757);
    vi.stubEnv("CC", "/absent/cc");
    expect(build).toThrow("needs a C compiler");
  });

  test.runIf(process.geteuid?.() === 0)("is not taken from another user's folder", () => {
    build();
    fs.chownSync(folder, 12345, 12345);
    expect(build).toThrow("other users can write to it");
  });

  test("is built without GCC's flags if the compiler refuses them", () => {
    const source = "#ifdef QUICK\nint quickly;\n#else\nint plainly;\n#endif";
    const built = (...gccFlags) => contentsOf(compiler.build(source, [], { gccFlags }));
    expect(built("-DQUICK").includes("quickly")).toBe(true);
    expect(built("-DQUICK", "-fno-such-pass").includes("plainly")).toBe(true);
  });

  test("has a unit for each core, and fails if any unit does", () => {
    vi.spyOn(os, "availableParallelism").mockReturnValue(2);
    const inUnits = (first) =>
      compiler.build(`#if UNITS != 2\n#error\n#elif UNIT == 0\n${first}\n#else\nint second;\n#endif`, [], {
        maxUnits: 3,
      });
    const library = contentsOf(inUnits("int first;"));
    expect([library.includes("first"), library.includes("second")]).toEqual([true, true]);
    expect(() => inUnits("#error broken")).toThrow(/could not build the kernels.*broken/s);
    expect(files().filter((path) => path.endsWith(".tmp"))).toEqual([]);
  });
});

test.runIf(hasCompiler)("a library that is built ahead is in the cache, and a failure leaves nothing", async () => {
  await compiler.buildAhead("no C", []);
  expect(files()).toEqual([]);
  const source = "int answer(void) { return 42; }";
  await compiler.buildAhead(source, ["-O1"]);
  expect(files()).toHaveLength(2);
  const path = compiler.cached(source, ["-O1"]);
  expect([compiler.build(source, ["-O1"]), files().length]).toEqual([path, 2]);
});
