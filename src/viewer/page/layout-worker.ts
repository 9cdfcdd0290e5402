/** Runs Graphviz off the main thread. It answers each graph in DOT with its layout in JSON, in the order of asking. */
import { Graphviz } from "@hpcc-js/wasm-graphviz";
import type { Reply } from "../protocol.ts";

const loading = Graphviz.load();

addEventListener("message", async ({ data }: MessageEvent<string>) => {
  let reply: Reply<string>;
  try {
    reply = { answer: (await loading).layout(data, "json", "dot") };
  } catch (error) {
    reply = { error: error instanceof Error ? error.message : String(error) };
  }
  postMessage(reply);
});
