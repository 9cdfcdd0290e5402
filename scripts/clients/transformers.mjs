/** Embeds sentences with a BERT, and generates with a GPT-2 and its key-value cache. Both are local folders. */
import { env, pipeline } from "@huggingface/transformers";
import measure from "./measure.cjs";

Object.assign(env, { allowRemoteModels: false, localModelPath: "models" });

await measure(async () => {
  const embed = await pipeline("feature-extraction", "bert", { dtype: "fp32" });
  const generate = await pipeline("text-generation", "gpt2", { dtype: "fp32" });
  return async () => {
    const vectors = await embed(["the quick brown fox", "a dog"], { pooling: "mean", normalize: true });
    const [{ generated_text }] = await generate("once upon", { max_new_tokens: 24, do_sample: false });
    return { exact: [vectors.dims, generated_text], close: [...vectors.data] };
  };
});
