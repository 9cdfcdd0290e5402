/** How the page reaches a model: through the server, in answers that were saved with it, or in files that it is given. */
import type { Embedded, Question, Source } from "../protocol.ts";
import { answerOf, embedded, scriptUrl } from "./embedded.ts";

export type { GivenFile } from "../dropped/messages.ts";
export { filesOfDrop, filesOfInput, openFiles } from "./files.ts";

/** The path is relative to the page's, which holds the token. */
async function post<T>(path: string, body: object, read: (response: Response) => Promise<T>): Promise<T> {
  const init = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  try {
    const response = await fetch(path, init);
    if (response.ok) return await read(response);
  } catch {
    // A browser gives no reason.
  }
  throw new Error("the server does not answer: start `tgc view` again, and open the address that it prints");
}

const served: Source = {
  ask: async (question, args) => answerOf(await post("ask", { question, args }, (response) => response.json())),
  async download() {
    const names = answerOf<string[]>(await post("files", {}, (response) => response.json()));
    return Promise.all(
      names.map(async (name, index) => new File([await post("file", { index }, (response) => response.blob())], name)),
    );
  },
  lacks: () => undefined,
};

const NEEDS_MODEL: Partial<Record<Question | "download", string>> = {
  weight: "show their values",
  timing: "time the model",
  download: "give the optimised model",
};

function recordedSource(recorded: NonNullable<Embedded["source"]["recorded"]>): Source {
  const whyNot = (question: Question | "download") =>
    `This page was saved without weights, so it cannot ${NEEDS_MODEL[question] ?? "answer that"}. Drop the model on it to do so.`;
  return {
    ask: async (question) => answerOf(recorded[question] ?? { error: whyNot(question) }),
    download: () => Promise.reject(new Error(whyNot("download"))),
    lacks: (question) => (question in recorded ? undefined : whyNot(question)),
  };
}

/** Undefined on a page that has no model yet. */
export function startingSource(): Source | undefined {
  const { isServed, recorded } = embedded("source");
  return isServed ? served : recorded && recordedSource(recorded);
}

let layoutUrl: string | undefined;

export function startLayoutWorker(): Worker {
  layoutUrl ??= scriptUrl(embedded("layout"));
  return new Worker(layoutUrl);
}
