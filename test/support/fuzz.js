/** Damages the fixtures, and takes what still loads as far as it goes. A seed decides a whole trial. */

import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { optimize } from "../../passes/optimize.ts";
import { TgcError } from "../../src/errors.ts";
import { joinBytes } from "../../src/formats/bytes.ts";
import { DataFileWriter } from "../../src/formats/data-files.ts";
import { encodeJson } from "../../src/formats/json/document.ts";
import { load } from "../../src/formats/load.ts";
import { toOnnx } from "../../src/formats/save.ts";
import { readNpy } from "../../src/formats/values/npy.ts";
import { readNpz } from "../../src/formats/values/npz.ts";
import { readPb } from "../../src/formats/values/pb.ts";
import { check } from "../../src/lint/check.ts";
import { readConfig, startingConfig } from "../../src/lint/config.ts";
import { configFor } from "../../src/lint/configs.ts";
import { lint } from "../../src/lint/lint.ts";
import { examine } from "../../src/lint/subject.ts";
import { DEFINITIONS } from "../../src/ops/registry.ts";
import { costData } from "../../src/report/cost.ts";
import { summarise } from "../../src/report/summary.ts";

const FIXTURES = join(import.meta.dirname, "../../fixtures");

/** Most of a larger file is weights, where damage changes nothing. */
const MAX_BYTES = 20_000;

const filesLike = (pattern, maxBytes = MAX_BYTES) =>
  fs
    .readdirSync(FIXTURES, { recursive: true })
    .filter((path) => pattern.test(path))
    .sort()
    .map((path) => new Uint8Array(fs.readFileSync(join(FIXTURES, path))))
    .filter(({ length }) => length > 0 && length < maxBytes);

class Dice {
  constructor(seed) {
    this.state = Math.imul(seed, 0x9e3779b1);
  }

  below(count) {
    this.state = (Math.imul(this.state, 1664525) + 1013904223) | 0;
    return Math.floor(((Math.imul(this.state ^ (this.state >>> 15), 0x85ebca6b) >>> 0) / 2 ** 32) * count);
  }

  pick(list) {
    return list[this.below(list.length)];
  }
}

function damageBytes(bytes, dice) {
  const at = dice.below(bytes.length);
  const splice = (count, ...added) =>
    joinBytes([bytes.subarray(0, at), Uint8Array.from(added), bytes.subarray(at + count)]);
  return dice.pick([
    () => splice(1, dice.below(256)),
    () => splice(1, bytes[at] ^ (1 << dice.below(8))),
    () => splice(1, bytes[at] + dice.pick([-1, 1])),
    () => splice(1, dice.pick([0, 1, 0x7f, 0x80, 0xff])),
    () => splice(1, dice.pick(bytes)),
    () => splice(4, 0xff, 0xff, 0xff, 0x7f),
    () => splice(dice.pick([1, 8, bytes.length])),
    () => splice(0, ...bytes.subarray(dice.below(bytes.length)).subarray(0, 8)),
  ])();
}

const NUMBERS = "0 1 -1 2 -2 3 7 13 64 0.5 65536 2000000000 -2147483649 9223372036854775807 1e39".split(" ");
const ODD_VALUES = ['""', '"__proto__"', '"constructor"', '"\\u001b[2J"', '"NaN"', "null", "[]", "{}", "true"];
const OPS = [...DEFINITIONS.keys()].filter((name) => !name.includes("."));

/** Edits that keep the text JSON, and so reach past the parser. */
function damageText(bytes, dice) {
  const text = Buffer.from(bytes).toString();
  const replace = (pattern, replacement) => {
    const found = [...text.matchAll(pattern)];
    if (found.length === 0) return bytes;
    const { 0: old, index } = dice.pick(found);
    return Buffer.from(text.slice(0, index) + (replacement ?? dice.pick(found)[0]) + text.slice(index + old.length));
  };
  return dice.pick([
    () => replace(/(?<![\w.])-?\d+(?![\w.])/g, dice.pick(NUMBERS)),
    () => replace(/(?<=[[ ])-?\d+(?=[\],])/g, dice.pick(NUMBERS)),
    () => replace(/(?<="op": )"\w+"/g, `"${dice.pick(OPS)}"`),
    () => replace(/(?<="inputs": \[[^\]{]{0,80})"[^", ]*"/g),
    () => replace(/(?<="type": )"[^"]*"/g),
    () => replace(/(?<="type": ")\w+/g, dice.pick(["bool", "uint8", "int64", "float16", "float64", "string", "int4"])),
    () => replace(/\[[^[\]]*\]/g),
    () => replace(/"[^"\s]*"/g, dice.pick(ODD_VALUES)),
    () => damageBytes(bytes, dice),
  ])();
}

const DATA_FILES = new Map([["weights.bin", filesLike(/^traps.*weights\.bin$/, Number.POSITIVE_INFINITY)[0]]]);

async function useModel(bytes, externalData = DATA_FILES) {
  await lint(bytes, { externalData });
  const model = await load(bytes, { externalData });
  toOnnx(model);
  summarise(model.analyse());
  costData(model);
  toOnnx(optimize(model).model);
}

async function asJson(bytes) {
  const data = new DataFileWriter("data");
  return [
    joinBytes(encodeJson(await load(bytes, { externalData: DATA_FILES }), data)),
    new Map([["data", joinBytes(data.parts)]]),
  ];
}

const models = filesLike(/^(?!faulty).*\.onnx$/);
const [smallest] = models.toSorted((a, b) => a.length - b.length);

const FULL_CONFIG = {
  version: 1,
  rules: { "baked-axis": "error", "removable-nodes": "off" },
  policy: { maxBytes: "50 MB", maxFlops: 10, maxOpset: 18, sizes: { n: 2 }, dynamicAxes: { "*": [0] } },
  ignore: [{ files: ["old/**"], rules: ["unused-input"], tensors: ["past_*"], reason: "kept" }],
  maxWarnings: 0,
};

async function useConfig(bytes) {
  const folder = fs.mkdtempSync(join(tmpdir(), "tgc-"));
  try {
    fs.writeFileSync(join(folder, "config"), bytes);
    const config = await readConfig(join(folder, "config"));
    check(await examine(smallest), configFor(config, join(folder, "model.onnx")));
  } finally {
    fs.rmSync(folder, { recursive: true });
  }
}

const alone = (files) => files.map((bytes) => [bytes]);

export const READERS = {
  onnx: { samples: alone(models), use: useModel },
  json: { samples: await Promise.all(models.map(asJson)), use: useModel, damage: damageText },
  npy: { samples: alone(filesLike(/\.npy$/)), use: readNpy },
  npz: {
    samples: alone(filesLike(/\.npz$/)),
    use: async (bytes) => Array.from((await readNpz(bytes)).values(), (read) => read()),
  },
  pb: { samples: alone(filesLike(/\.pb$/)), use: readPb },
  config: {
    samples: alone([startingConfig(), JSON.stringify(FULL_CONFIG, null, 1)].map((text) => Buffer.from(text))),
    use: useConfig,
    damage: damageText,
  },
};

/** Whether the damaged file was accepted. Any error but a refusal is thrown. */
export async function trial(reader, seed) {
  const { samples, use, damage = damageBytes } = READERS[reader];
  const dice = new Dice(seed);
  let [bytes, ...rest] = dice.pick(samples);
  for (let edits = dice.pick([1, 1, 2, 3]); edits > 0; edits--) bytes = damage(bytes, dice);
  try {
    await use(bytes, ...rest);
    return true;
  } catch (cause) {
    if (cause instanceof TgcError) return false;
    throw new Error(`the ${reader} trial with seed ${seed} failed`, { cause });
  }
}
