/** Which of a model's nodes run in each kernel, and how long the kernels take. */
import { noteAsWritten } from "../../../passes/runtime/provenance.ts";
import { costOf } from "../../analysis/cost.ts";
import * as D from "../../dims/index.ts";
import { InputError, present, quote } from "../../errors.ts";
import { placed } from "../../formats/within.ts";
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { graphsOf, isOp, isStructural } from "../../graph/op.ts";
import type { PatchEffect } from "../../graph/patch.ts";
import { wholePlan } from "../../lint/interpreted.ts";
import type { WatchedCall } from "../../plan/backend.ts";
import { callsOf, type HostCall, type KernelCall, type Origin } from "../../plan/plan.ts";
import { formatBytes } from "../../report/text.ts";
import { compileParts } from "../../runtime/compile.ts";
import { Profiler } from "../../runtime/profile.ts";
import { Session } from "../../runtime/session.ts";
import { randomInputs } from "../../verify/inputs.ts";
import type { SizeAssignment } from "../../verify/sizes.ts";
import type { KernelData, NodeId, Timing } from "../protocol.ts";
import { usualSizes } from "./usual-sizes.ts";
import type { ViewedModel } from "./viewed-model.ts";

/** Runs are timed until one of these is reached. As much time again goes to warming up. */
const MEASURE_MS = 600;
const MAX_RUNS = 200;

/** A slip of the finger must not use up the machine's memory. The wasm engine has no more than this in any case. */
const MAX_ACTIVATION_BYTES = 2 ** 32;

const computes = ({ op }: Node) => !isStructural(op) && !isOp(op, "Constant");

/** The calls that do work, without those that only hold others or move values. */
function workIn(call: KernelCall | HostCall): WatchedCall[] {
  if (call.kind === "repeat") return call.calls.flatMap(workIn);
  if (!("bodies" in call) || call.bodies.length === 0) return [call];
  return call.bodies.flatMap((body) => (body ? callsOf(body.plan).flatMap(workIn) : []));
}

export class Kernels {
  readonly list: KernelData[];
  /** A copy in which no two nodes have one name, since a plan tells nodes by their names. */
  private readonly model: Model;
  /** By the text with which a message names the node. */
  private readonly ids = new Map<string, NodeId>();
  /** For a node at which a pattern was replaced, such as the steps of a normalisation, the pattern's other nodes. */
  private readonly absorbed = new Map<NodeId, Set<NodeId>>();

  constructor(private readonly viewed: ViewedModel) {
    viewed.requireSound("compiled");
    this.model = viewed.model.clone().compact();
    for (const node of graphsOf(this.model).flatMap(({ nodes }) => nodes.filter(computes))) {
      const { id } = present(viewed.tree.originalOf(node));
      if (this.ids.has(String(node))) node.name = `${node.label} #${id}`;
      this.ids.set(String(node), id);
    }
    const lowered = this.model.clone();
    noteAsWritten(lowered);
    const calls = callsOf(wholePlan(lowered, (_, effect) => this.noteAbsorbed(effect))).flatMap(workIn);
    const kernels = calls.map(({ kind, nodes }) => ({ kind, nodes: this.idsOf(nodes) }));
    this.list = kernels.filter(({ nodes }) => nodes.length > 0);
  }

  /** Runs the model on made-up inputs. */
  async time(wanted: Readonly<Record<string, number>>): Promise<Timing> {
    const feeds = randomInputs(this.viewed.model, new Map(), 0, { sizes: this.sizesFor(wanted) });
    const { ports, runnable, engine } = compileParts(this.model, { engine: "wasm" });
    const session = new Session(ports, runnable);
    const repeat = async (afterRun?: () => void) => {
      const times: number[] = [];
      const end = performance.now() + MEASURE_MS;
      do {
        const start = performance.now();
        await session.run(feeds);
        times.push(performance.now() - start);
        afterRun?.();
      } while (times.length < MAX_RUNS && performance.now() < end);
      return times.sort((a, b) => a - b)[times.length >> 1];
    };
    try {
      await repeat();
      const milliseconds = await repeat();
      const profiler = new Profiler();
      present(engine).watcher = profiler;
      await repeat(() => profiler.endRun());
      const profiles = profiler.calls();
      const kernels = profiler.watched.map(({ kind, name, nodes }, at) => ({
        kind: name ?? kind,
        nodes: this.idsOf(nodes),
        milliseconds: profiles[at].milliseconds,
      }));
      return { engine: session.engine, milliseconds, kernels: kernels.filter(({ nodes }) => nodes.length > 0) };
    } catch (error) {
      throw placed(error, "the model does not run on made-up inputs of these sizes");
    } finally {
      session.release();
    }
  }

  private sizesFor(wanted: Readonly<Record<string, number>>): SizeAssignment {
    const { symbols, model } = this.viewed;
    const known: SizeAssignment = new Map();
    for (const [name, size] of Object.entries(wanted)) {
      const key = symbols.get(name);
      if (key === undefined) throw new InputError(`no input has a size named ${quote(name)}`);
      if (!(Number.isInteger(size) && size >= 0 && size <= D.MAX_SIZE)) {
        throw new InputError(`${quote(name)} must be a whole number from 0 to ${D.MAX_SIZE}`);
      }
      known.set(key, size);
    }
    const sizes = usualSizes(model, known);
    if (D.evaluate(costOf(model).peakBytes.value, sizes) <= MAX_ACTIVATION_BYTES) return sizes;
    throw new InputError(
      `at these sizes, a run may need over ${formatBytes(MAX_ACTIVATION_BYTES)}: choose smaller ones`,
    );
  }

  private noteAbsorbed({ added, removed }: PatchEffect): void {
    const heir = added.findLast(computes);
    const root = heir && this.ids.get(String(heir));
    if (root === undefined) return;
    const members = this.absorbed.get(root) ?? new Set();
    for (const id of removed.flatMap((node) => this.ids.get(String(node)) ?? [])) {
      if (id !== root) for (const member of [...(this.absorbed.get(id) ?? []), id]) members.add(member);
    }
    this.absorbed.set(root, members);
  }

  private idsOf(origins: readonly Origin[] = []): NodeId[] {
    // In a body, the text starts with the nodes around it.
    const ids = origins.flatMap(
      ({ described }) => this.ids.get(described.split(/(?<=\)): (?=node ")/).at(-1) ?? "") ?? [],
    );
    return [...new Set(ids.flatMap((id) => [...(this.absorbed.get(id) ?? []), id]))];
  }
}
