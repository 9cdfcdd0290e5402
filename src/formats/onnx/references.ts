/**
 * The two parts of a file that name tensors without being nodes: `quantization_annotation` and `training_info`. They
 * ride along as unread bytes. This finds what they name, and leaves out of a file what would name a missing tensor.
 */
import { TgcError } from "../../errors.ts";
import type { Annotation, Notes, Training } from "../../graph/declared.ts";
import { joinBytes } from "../bytes.ts";
import type { MessageName, Proto } from "./messages.ts";
import { decode, encode } from "./wire.ts";

/** No run needs these parts, so a damaged one is carried as it is. */
function decodeUnread<N extends MessageName>(type: N, unread: Uint8Array | undefined): Proto<N> | undefined {
  try {
    return unread && decode(type, unread);
  } catch (error) {
    if (error instanceof TgcError) return undefined;
    throw error;
  }
}

export const annotationsOf = ({ unread }: Proto<"Graph">): Annotation[] | undefined =>
  decodeUnread("Annotations", unread)?.annotations?.map(({ tensorName = "", parameters = [] }) => ({
    tensor: tensorName,
    parameters: parameters.map(({ value = "" }) => value),
  }));

const definedIn = ({ input = [], initializer = [], sparseInitializer = [], node = [] }: Proto<"Graph">) =>
  new Set([
    ...[...input, ...initializer].map(({ name }) => name),
    ...sparseInitializer.map(({ values }) => values?.name),
    ...node.flatMap(({ output = [] }) => output),
  ]);

/** What a graph's nodes and outputs read. A Gradient node names tensors in its attributes too. */
function mentionedIn({ node = [], output = [] }: Proto<"Graph">): string[] {
  const inNodes = node.flatMap(({ opType, input = [], attribute = [] }) => [
    ...input,
    ...attribute.flatMap(({ g, graphs = [] }) => (g ? [g] : graphs)).flatMap(mentionedIn),
    ...(opType === "Gradient" ? attribute : [])
      .flatMap(({ s, strings = [] }) => (s ? [s] : strings))
      .map((text) => new TextDecoder().decode(text)),
  ]);
  return [...inNodes, ...output.map(({ name = "" }) => name)];
}

export function trainingOf({ unread, graph = {} }: Proto<"Model">): Training | undefined {
  const steps = decodeUnread("Trainings", unread)?.trainings;
  if (!steps) return undefined;
  const defined = definedIn(graph);
  const own = (names: readonly string[]) => [...new Set(names)].filter((name) => name !== "" && defined.has(name));
  const bindings = steps.flatMap((step) => [...(step.initializationBinding ?? []), ...(step.updateBinding ?? [])]);
  const updates = steps.flatMap(({ updateBinding = [] }) => updateBinding.map(({ value = "" }) => value));
  return {
    reads: own([...steps.flatMap(({ algorithm = {} }) => mentionedIn(algorithm)), ...updates]),
    assigns: own(bindings.map(({ key = "" }) => key)),
  };
}

/** A graph's notes, with each annotation under the names that the file gives its tensors, or left out for lack of one. */
export function withLiveAnnotations(notes: Notes | undefined, written: (name: string) => string | undefined) {
  const named = notes?.annotations?.flatMap(({ tensor, parameters }) => [tensor, ...parameters]) ?? [];
  if (!notes?.unread || named.every((name) => written(name) === name)) return notes;
  const { annotations = [], unread } = decode("Annotations", notes.unread);
  const live = annotations
    .map(({ tensorName = "", parameters = [], ...rest }) => ({
      ...rest,
      tensorName: written(tensorName),
      parameters: parameters.map((entry) => ({ ...entry, value: written(entry.value ?? "") })),
    }))
    .filter(({ tensorName, parameters }) => tensorName && parameters.every(({ value }) => value));
  return { ...notes, unread: nonEmpty(joinBytes(encode("Annotations", { annotations: live, unread }))) };
}

/** A model's notes, without its training steps if `graph` lacks a tensor that they name, as after a cut. */
export function withLiveTraining(notes: Notes | undefined, graph: Proto<"Graph">): Notes | undefined {
  if (!notes?.training || !notes.unread) return notes;
  const defined = definedIn(graph);
  if ([...notes.training.reads, ...notes.training.assigns].every((name) => defined.has(name))) return notes;
  return { ...notes, unread: decode("Trainings", notes.unread).unread };
}

const nonEmpty = (bytes: Uint8Array) => (bytes.length > 0 ? bytes : undefined);
