import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { FEATURES } from "../../../src/backends/cpu/native/addon.ts";
import { createNativeDevice } from "../../../src/backends/cpu/native/device.ts";
import { ARM, nativeFlavour, X86 } from "../../../src/backends/cpu/native/flavours.ts";
import { integerTileFor } from "../../../src/backends/cpu/tiles/choice.ts";
import { sliceLayout } from "../../../src/dims/index.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { hasCompiler } from "../../support/native.js";
import { createArmDevice, MISSING_FOR_ARM, runOnArm } from "./emulated.js";
import { Bench, styles } from "./harness.js";
import { assertExact, convCase, productCase } from "./integer-cases.js";

const FEW = { numRuns: Math.ceil(fc.readConfigureGlobal().numRuns / 2) };

const bytes = fc.constantFrom("int8", "uint8");
const positive = (max) => fc.integer({ min: 1, max });
const operands = {
  types: fc.tuple(bytes, bytes),
  zeroForm: fc.constantFrom("none", "constant", "stored", "fed"),
  weightForm: fc.constantFrom("fed", "constant", "stored", "small"),
  weightZero: fc.constantFrom(0, 3, 128),
};

test("a product of bytes equals the plain loops", () => {
  const cases = fc.record({
    ...operands,
    sizes: fc.tuple(fc.nat(14), fc.oneof(fc.nat(21), fc.constant(8)), fc.nat(70)),
  });
  const check = (style, given) => {
    const bench = new Bench(style);
    assertExact(bench, [productCase(bench, given)]);
  };
  fc.assert(fc.property(styles, cases, check), FEW);
});

test("a convolution of bytes equals the plain loops", () => {
  const dense = fc.tuple(positive(2), fc.oneof(positive(7), fc.constant(8)), positive(5), positive(3));
  const depthwise = fc.tuple(positive(20), fc.constant(1), positive(2), positive(3));
  const cases = fc.record({
    ...operands,
    sizes: fc.oneof(dense, dense, depthwise),
    pad: fc.nat(2),
    stride: positive(2),
  });
  const check = (style, given) => {
    const bench = new Bench(style);
    assertExact(bench, [convCase(bench, given)]);
  };
  fc.assert(fc.property(styles, cases, check), FEW);
});

const filled = (value, shape, dtype) => Tensor.scalar(value, dtype).broadcastTo(shape).copy();

/** A product whose terms all have the greatest size that the weight allows. */
const greatestTerms = (bench, weight) =>
  productCase(bench, { sizes: [9, 301, 3], a: filled(255, [9, 301], "uint8"), b: filled(weight, [301, 3], "int8") });

/** A product in which each pair of terms has the greatest sum that 16 bits must hold, of either sign. */
function greatestPairs(bench) {
  const pairs = Tensor.from([127, -128, 127, 1, 0, -128], [1, 2, 3], "int8");
  const b = pairs.broadcastTo([20, 2, 3]).copy().reshape([40, 3]);
  return productCase(bench, { sizes: [9, 40, 3], a: filled(255, [9, 40], "uint8"), b });
}

/** A native case takes a build, so each instruction set gets one build with a case of each kind. */
function checkInstructionSet(style) {
  const bench = new Bench({ ...style, layout: "channels-last" });
  assertExact(bench, [
    ...[-128, 127, 65, 64, -64].map((weight) => greatestTerms(bench, weight)),
    greatestPairs(bench),
    productCase(bench, { sizes: [55, 77, 70], types: ["int8", "uint8"], weightZero: 3, weightForm: "small" }),
    convCase(bench, { sizes: [1, 24, 50, 3], length: 20, dilation: 2 }),
  ]);
}

const header = (name) => ["-include", fileURLToPath(new URL(name, import.meta.url))];
const onX86 = hasCompiler && process.arch === "x64" && process.platform === "linux";
const hostHas = (name) => onX86 && nativeFlavour(name) === X86[name];

describe("sums are exact, and do not saturate", () => {
  test("on wasm", () => checkInstructionSet({}));

  test("on wasm without relaxed SIMD", () => checkInstructionSet({ target: { hasSmallDot: false } }));

  test.runIf(hasCompiler)("with the host's instructions", () => checkInstructionSet({ native: {} }));

  test.runIf(hostHas("avx2"))("with AVX2", () => checkInstructionSet({ native: { flavour: X86.avx2 } }));

  test.runIf(hostHas("avx2"))("with a model of AVX-VNNI", () =>
    checkInstructionSet({
      native: {
        flavour: { ...X86.avxvnni, newerFlags: [], flags: [...X86.avx2.flags, ...header("avx-vnni-model.h")] },
      },
    }),
  );

  test.runIf(hasCompiler).each(["byteQuads", "signedQuads"])(
    "with %s, if the compiler refuses their flag",
    (integerTile) => {
      const target = { lanes: 4, accumulators: 4, integerTile };
      const bench = new Bench({ native: { flavour: { target, flags: [], newerFlags: ["-mno-such-instructions"] } } });
      assertExact(bench, [greatestTerms(bench, -128), productCase(bench, { sizes: [9, 301, 3] })]);
    },
  );

  test("with NEON's sdot, under emulation", ({ skip }) => {
    skip(MISSING_FOR_ARM.length > 0, `it needs ${MISSING_FOR_ARM.join(" and ")}`);
    checkInstructionSet({ device: createArmDevice(ARM.dotprod) });
  });
});

test("sdot is used only on an Arm CPU that has it", ({ skip }) => {
  skip(MISSING_FOR_ARM.length > 0, `it needs ${MISSING_FOR_ARM.join(" and ")}`);
  const detection = readFileSync(new URL("../../../src/backends/cpu/native/features.c", import.meta.url), "utf8");
  const source = `#include <stdio.h>\n${detection}\nint main(void) { printf("%d", cpu_features()); }`;
  const featuresOf = (cpu) => Number(runOnArm(source, [`-DFEATURE_DOTPROD=${FEATURES.DOTPROD}`], { cpu }));
  expect(["cortex-a53", "max"].map(featuresOf)).toEqual([0, FEATURES.DOTPROD]);
});

test.runIf(onX86)("the compiler takes the real instruction of AVX-VNNI", () => {
  const device = createNativeDevice({
    flavour: { ...X86.avxvnni, newerFlags: [], flags: [...X86.avx2.flags, ...X86.avxvnni.newerFlags] },
  });
  const bench = new Bench({ device });
  greatestTerms(bench, 1);
  const { library } = device.build(bench.schedule.launches.map(({ kernel }) => kernel));
  device.release();
  // VPDPBUSD with a VEX prefix is c4, a byte that ends in map 2, a byte that ends in 256 bits and prefix 66, and 50.
  const code = readFileSync(library);
  const isDot = (byte, i) =>
    byte === 0xc4 && (code[i + 1] & 0x1f) === 2 && (code[i + 2] & 7) === 5 && code[i + 3] === 0x50;
  expect(code.some(isDot)).toBe(true);
});

describe.runIf(hostHas("avx512vnni"))("AMX", () => {
  const withAmx = (...flags) => ({
    native: { flavour: { ...X86.amx, newerFlags: [], flags: [...X86.amx.flags, ...X86.amx.newerFlags, ...flags] } },
  });
  const checkProduct = (style) => {
    const bench = new Bench(style);
    assertExact(bench, [productCase(bench, { sizes: [32, 256, 64], zeroForm: "none" })]);
  };

  test("gives exact sums on a model of its instructions", () => checkInstructionSet(withAmx(...header("amx-model.h"))));

  test("does the work once it has passed its check, and none if it fails", () => {
    checkProduct(withAmx(...header("amx-model.h"), "-DWRONG_FROM=0"));
    expect(() => checkProduct(withAmx(...header("amx-model.h"), "-DWRONG_FROM=1"))).toThrow(/differ/);
  });

  test("builds with the real instructions, and leaves the work to VNNI on a CPU without them", () =>
    checkProduct(withAmx()));
});

describe("the tile that adds in 16 bits", () => {
  const { schedule } = new Bench({ target: { hasSmallDot: true } });
  const isTaken = (view, axis) => integerTileFor(schedule, view, axis) === "smallQuads";

  test.each(["int8", "uint8"])("takes %s weights whose pairs add up to within 128", (dtype) => {
    const middle = dtype === "uint8" ? 128 : 0;
    const takes = (pair) => {
      const values = [0, 0, ...pair, -128].map((value) => value + middle);
      return isTaken(schedule.constant(Tensor.from(values, [5], dtype)), 0);
    };
    expect(takes([127, 1]) && takes([-128, 0]) && takes([127, -128])).toBe(true);
    expect(takes([127, 2]) || takes([-128, -1]) || takes([65, 64])).toBe(false);
  });

  test("pairs the weights of a view, and not those of its buffer", () => {
    const view = schedule.constant(Tensor.from([0, 100, 100, 0, 0, -100, -100, 0], [2, 4], "int8"));
    expect([isTaken(view, 0), isTaken(view, 1), isTaken(sliceLayout(view, 1, 1, 2), 1)]).toEqual([true, true, false]);
  });
});
