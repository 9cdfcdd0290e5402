/**
 * What saving a model does to the data files in the target's folder.
 *
 * Nothing tells who uses a data file, so one that the source uses is never touched: a backup or a link may need it. A
 * data file is replaced or deleted only if it looks like the work of an earlier save to the same target. It must have
 * the name that tgc gives, the model at the target must use it, and no other model in the folder may.
 */
import { host } from "#host";
import { InputError, quote, TgcError } from "../errors.ts";
import { inside } from "./data-files.ts";
import { decodeFile, mayBeModel } from "./load.ts";
import { locationsOf } from "./onnx/contents.ts";
import type { FileProperties } from "./onnx/notes.ts";
import { tensorsIn } from "./onnx/wire.ts";

/** Its names are of files in the target's folder. */
export interface SavePlan {
  /** For the new data file. */
  readonly name: string;
  /** If the old model uses that name: an unused one, which holds the data while the old model is replaced. */
  readonly interimName?: string;
  /** The old model's data files that go with it. */
  readonly disposable: readonly string[];
  /** Its other data files, which stay. */
  readonly kept: readonly string[];
}

/** Enough of a file to tell whether it could be a model. */
const START = 256;

/** The data files that a file names, if it is a model. */
function readLocations(path: string): string[] {
  const start = host.peek(path, START);
  const bytes = start && mayBeModel(start) ? host.peek(path) : undefined;
  try {
    const locations = new Set(bytes && locationsOf(tensorsIn("Model", decodeFile(bytes))));
    return [...new Set([...locations].flatMap((location) => inside(location) ?? []))];
  } catch (error) {
    if (error instanceof TgcError) return [];
    throw error;
  }
}

export class Destination {
  /** Whether the target is the file that the model was loaded from. */
  readonly isSource: boolean;
  private readonly sourceData: ReadonlySet<string | undefined>;
  /** By the version of each file that has been looked at, so that planning again does not read it again. */
  private readonly locations = new Map<string, readonly string[]>();

  constructor(
    private readonly target: string,
    origin: FileProperties["origin"],
  ) {
    const identity = host.identityOf(target);
    this.isSource = identity !== undefined && origin !== undefined && identity === host.identityOf(origin.path);
    this.sourceData = new Set(origin?.dataFiles.flatMap((path) => host.identityOf(path) ?? []));
    if (this.sourceData.has(identity) && !this.isSource) {
      throw new InputError(`cannot write ${quote(target)}: the model's weights lie in that file; name another output`);
    }
  }

  isSourceData(path: string): boolean {
    return this.sourceData.has(host.identityOf(path));
  }

  /** The plan for the folder as it is at this moment. */
  plan(): SavePlan {
    const identity = host.identityOf(this.target);
    const old = this.locationsIn(this.target).filter((name) => ![undefined, identity].includes(this.identityOf(name)));
    const candidates = old.filter(
      (name) => !this.isSource && this.numberOf(name) >= 0 && !this.isSourceData(this.pathOf(name)),
    );
    const shared = candidates.length > 0 ? this.dataOfOtherModels() : undefined;
    const disposable = candidates.filter((name) => !shared?.has(host.realPath(this.pathOf(name))));
    const kept = old.filter((name) => !disposable.includes(name));
    // Numbers only rise, so a backup whose data file has been deleted does not find other weights under its name.
    let number = old.reduce((highest, name) => Math.max(highest, this.numberOf(name)), -1) + 1;
    while (host.stat(this.pathOf(this.nameOf(number)))) number++;
    const unused = this.nameOf(number);
    const names = disposable.length > 0 ? { name: disposable[0], interimName: unused } : { name: unused };
    return { ...names, disposable, kept };
  }

  private pathOf(name: string): string {
    return host.beside(this.target, name);
  }

  private identityOf(name: string): string | undefined {
    return host.identityOf(this.pathOf(name));
  }

  /** `model.onnx.data`, then `model.onnx.1.data`, and so on. */
  private nameOf(number: number): string {
    return `${host.baseName(this.target)}${number > 0 ? `.${number}` : ""}.data`;
  }

  /** The inverse of `nameOf`, or -1 for a name that tgc would not give. */
  private numberOf(name: string): number {
    const digits = /\.(\d{1,9})\.data$/.exec(name)?.[1];
    const number = Number(digits ?? 0);
    return name === this.nameOf(number) ? number : -1;
  }

  private locationsIn(path: string): readonly string[] {
    const version = host.identityOf(path) && host.versionOf(path);
    if (version === undefined) return readLocations(path);
    const locations = this.locations.get(version) ?? readLocations(path);
    this.locations.set(version, locations);
    return locations;
  }

  /** As real paths. A backup may have any name. A link to the target is no other model: it will lead to the new one. */
  private dataOfOtherModels(): Set<string> {
    const folder = host.realPath(this.pathOf("."));
    const ownName = host.baseName(this.target);
    const others = host
      .list(folder)
      .filter((name) => name !== ownName && !/\.data$|^\.tgc-.*\.tmp$/.test(name))
      .map((name) => host.join(folder, name))
      .filter((path) => host.realPath(path) !== host.join(folder, ownName));
    const names = others.flatMap((path) => this.locationsIn(path));
    return new Set(names.map((name) => host.realPath(this.pathOf(name))));
  }
}
