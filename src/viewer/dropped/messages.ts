/** What passes between the page and the worker for dropped files. */
import type { Arguments, Question, Reply } from "../protocol.ts";

export interface GivenFile {
  /** From the folder that was given, with forward slashes. A file that was given by itself has only its name. */
  readonly path: string;
  readonly file: File;
}

export interface ChosenModel extends GivenFile {
  /** Each location that the model names, with its file if that has been given. */
  readonly data: ReadonlyMap<string, File | undefined>;
}

/** `open` comes first, and once. Its answer is the chosen models. That of `download` is a list of files. */
export type Request =
  | {
      readonly kind: "open";
      readonly earlier: readonly ChosenModel[];
      readonly files: readonly GivenFile[];
      readonly compare: boolean;
    }
  | { readonly kind: "ask"; readonly question: Question; readonly args: Arguments<Question> }
  | { readonly kind: "download" };

export interface NumberedRequest {
  readonly id: number;
  readonly request: Request;
}

export interface NumberedReply {
  readonly id: number;
  readonly reply: Reply<unknown>;
}
