/** Two small exports, laid out as @huggingface/transformers expects a model, with a tokenizer of single characters. */
import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const MODELS = [
  ["bert_ts14", { model_type: "bert" }],
  ["gpt2_kv_ts17", { model_type: "gpt2", n_layer: 2, n_head: 4, n_embd: 48 }],
];

/** Both models have 128 tokens: here, ASCII. */
const vocab = Object.fromEntries(Array.from({ length: 128 }, (_, id) => [String.fromCharCode(id), id]));

const TOKENIZER = {
  added_tokens: [],
  normalizer: null,
  pre_tokenizer: null,
  post_processor: null,
  decoder: { type: "Fuse" },
  model: { type: "BPE", vocab, merges: [] },
};

export function writeModelFolders(fixtures, target) {
  for (const [fixture, config] of MODELS) {
    const folder = join(target, config.model_type);
    cpSync(join(fixtures, fixture, "model.onnx"), join(folder, "onnx/model.onnx"));
    const files = { config, tokenizer: TOKENIZER, tokenizer_config: { pad_token: "\0", model_max_length: 64 } };
    for (const [name, data] of Object.entries(files)) writeFileSync(join(folder, `${name}.json`), JSON.stringify(data));
  }
}
