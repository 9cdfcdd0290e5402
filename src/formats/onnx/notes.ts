/** What a file says beside its meaning. The graph carries these objects without looking inside, and export reads them. */
import type { Declaration, Notes } from "../../graph/declared.ts";
import type { Properties } from "../../graph/model.ts";
import type { StoredTensor } from "../../graph/op.ts";
import type { FileRanges } from "../../host/host.ts";
import { joinBytes } from "../bytes.ts";
import type { Proto } from "./messages.ts";
import { annotationsOf, trainingOf } from "./references.ts";
import { encode } from "./wire.ts";

export interface FileNotes extends Notes {
  /** Fields that the file wrote although they are empty, which protobuf tells from absent ones. */
  readonly blank?: readonly string[];
  /** Of a model or function: whether the standard opset's import writes its empty domain. */
  readonly blankOpsetDomain?: boolean;
  /** Of a graph: declarations of tensors that it does not have. */
  readonly strays?: readonly (FileDeclaration & { readonly name: string })[];
}

export interface FileDeclaration extends Declaration {
  /** Where it stood in its list. */
  readonly position?: number;
}

export interface FileTensor extends StoredTensor {
  /** Whether a file held it as raw bytes inside the model. */
  readonly inline?: boolean;
  /** Before IR 4: its entry among the graph's inputs. */
  readonly listed?: FileDeclaration;
}

export interface FileProperties extends Properties {
  /** The domains that the file uses without importing them. Saving keeps to the imports that it had. */
  readonly unimported?: readonly string[];
  /** Whether the file kept weights as external data. */
  readonly hadExternalData?: boolean;
  /** Where the model was loaded from, the files that its weights lie in, and the size of them all. */
  readonly origin?: {
    readonly path: string;
    readonly dataFiles: readonly string[];
    /** The data files by location, as the weights read them. */
    readonly openFiles: ReadonlyMap<string, FileRanges>;
    readonly bytes: number;
  };
}

/** The fields that messages have in common. */
export interface Described {
  docString?: string;
  metadataProps?: readonly Proto<"Entry">[];
  unread?: Uint8Array;
}

type NotedMessage = "Model" | "Function" | "Graph" | "Node" | "Attribute" | "ValueInfo" | "Tensor";

export function notesOf(type: NotedMessage, message: Described): FileNotes | undefined {
  const { docString: doc, metadataProps } = message;
  let blank: string[] | undefined;
  for (const name in message) {
    const value = message[name as keyof Described] as unknown;
    if (value === "" || (value === 0 && name === "dataLocation")) blank = [...(blank ?? []), name];
  }
  if (!doc && !metadataProps && !message.unread && !blank) return undefined;
  const metadata = metadataProps
    ?.filter(({ unread }) => !unread)
    .map(({ key = "", value = "" }) => [key, value] as const);
  const odd = metadataProps?.filter(({ unread }) => unread) ?? [];
  const carried: Described = { metadataProps: odd, unread: message.unread };
  const unread = odd.length > 0 ? joinBytes(encode(type, carried)) : message.unread;
  const notes = { doc, metadata, unread, blank };
  if (type === "Graph") return { ...notes, annotations: annotationsOf(message) };
  return type === "Model" ? { ...notes, training: trainingOf(message) } : notes;
}

export function withNotes<T extends object>(message: T, notes: FileNotes | undefined): T & Described {
  if (!notes) return message;
  const metadataProps = notes.metadata?.map(([key, value]) => ({ key, value }));
  const full: Record<string, unknown> = { ...message, docString: notes.doc, metadataProps, unread: notes.unread };
  for (const name of notes.blank ?? []) full[name] ??= name === "dataLocation" ? 0 : "";
  return full as T;
}
