/** What a session's two threads say to each other. The caller's thread sends one open or run at a time. */
import type { Session } from "../session.ts";
import type { PostedData } from "./data.ts";
import type { PostedError } from "./errors.ts";
import type { KeptFeed, KeptOutput, PostedValue } from "./values.ts";

/** Which of the library's entry points opens the session, and with what. */
export type Opening =
  | { readonly entry: "compile"; readonly model: PostedData; readonly options: object }
  | { readonly entry: "compile a file"; readonly source: string | Uint8Array | Blob; readonly options: object }
  | { readonly entry: "ort"; readonly source: string | Uint8Array; readonly options: object };

export interface OpenRequest {
  readonly kind: "open";
  readonly opening: Opening;
  /** The operators that plugins have added in the caller's thread. */
  readonly pluginOperators: readonly string[];
}

export interface RunRequest {
  readonly kind: "run";
  readonly inputs: readonly (PostedValue | KeptFeed | undefined)[];
  /** The kept tensors that neither this run nor a later one is fed. */
  readonly forgotten: readonly number[];
  /** Shared memory, in which the caller's thread writes 1 to stop this run. */
  readonly interruptFlag?: Int32Array;
}

/** Gives the worker a tensor to keep, which runs are then fed by its id. It gets no reply. */
export interface KeepRequest {
  readonly kind: "keep";
  readonly id: number;
  readonly tensor: PostedValue;
}

export type Request = OpenRequest | RunRequest | KeepRequest;

/** The properties of a session that a run may change. */
export type Status = Pick<Session, "engine" | "notes">;

export type Reply =
  | { readonly kind: "started" }
  | { readonly kind: "opened"; readonly ports: PostedData; readonly status: Status }
  | { readonly kind: "ran"; readonly outputs: readonly (PostedValue | KeptOutput)[]; readonly status: Status }
  | { readonly kind: "failed"; readonly error: PostedError };

export interface ProgressReport {
  readonly kind: "progress";
  readonly activity: string;
  readonly fraction?: number;
}
