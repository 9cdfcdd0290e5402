/** Reads the files of a commit through the `git` command. The working tree and the index are left alone. */
import fs from "node:fs";
import { join, posix, resolve } from "node:path";
import { InputError, quote } from "../errors.ts";
import type { Commit, FileRanges } from "./host.ts";
import { attempt, openFile, statOf } from "./node-files.ts";
import { readRange } from "./node-ranges.ts";

const LINK_MODE = "120000";
const MAX_LINKS = 40;

/** Git LFS keeps its pointers below this size. */
const MAX_POINTER_BYTES = 1024;
const POINTER = /^version https:\/\/git-lfs\S*\s(?:.*\s)?oid sha256:([0-9a-f]{64})\s+size (\d+)/s;

interface GitCallOptions {
  readonly input?: Uint8Array;
  /** The descriptor of a file that takes the output. */
  readonly into?: number;
  readonly env?: Readonly<Record<string, string>>;
}

export class GitCommit implements Commit {
  readonly paths: readonly string[];
  private readonly entries = new Map<string, { readonly mode: string; readonly hash: string }>();
  private readonly descriptors: number[] = [];

  constructor(
    private readonly root: string,
    private readonly ref: string,
  ) {
    this.output(["rev-parse", "--git-dir"]);
    const found = this.git(["rev-parse", "--verify", "--quiet", "--end-of-options", `${ref}^{commit}`]);
    if (found.status !== 0) {
      throw new InputError(
        `the repository ${quote(root)} has no commit ${quote(ref)}: fetch it first; in GitHub Actions, give actions/checkout \`fetch-depth: 0\``,
      );
    }
    for (const line of this.output(["ls-tree", "-r", "-z", "--full-tree", found.stdout.trim()]).split("\0")) {
      const [, mode, hash, path] = line.match(/^(\d+) blob (\w+)\t(.*)$/s) ?? [];
      if (path !== undefined) this.entries.set(path, { mode, hash });
    }
    this.paths = [...this.entries.keys()];
  }

  open(named: string): FileRanges | undefined {
    const path = this.withoutLinks(named);
    const entry = this.entries.get(path);
    if (!entry && path === named) return undefined;
    if (!entry) throw new InputError(`at ${quote(this.ref)}, it is a link to ${quote(path)}, which git does not hold`);
    // Git LFS is told to hand the pointer through, so that a file which it has stored is read where it lies.
    const env = { GIT_LFS_SKIP_SMUDGE: "1" };
    const file = this.capture(["cat-file", "--filters", `--path=${path}`, entry.hash], { env });
    const start = file.read(0, file.size < MAX_POINTER_BYTES ? file.size : 0);
    const [, hash, size] = new TextDecoder().decode(start).match(POINTER) ?? [];
    return hash === undefined ? file : (this.stored(hash, Number(size)) ?? this.fetched(path, start, Number(size)));
  }

  isIgnored(path: string): boolean {
    return this.git(["check-ignore", "--quiet", "--", `./${path}`]).status === 0;
  }

  closeFiles(): void {
    for (const descriptor of this.descriptors.splice(0)) fs.closeSync(descriptor);
  }

  private withoutLinks(start: string): string {
    let path = start;
    for (let links = 0; links < MAX_LINKS; links++) {
      const steps = path.split("/");
      const prefixes = steps.map((_, index) => steps.slice(0, index + 1).join("/"));
      const index = prefixes.findIndex((prefix) => this.entries.get(prefix)?.mode === LINK_MODE);
      const link = this.entries.get(prefixes[index]);
      if (!link) return path;
      const target = this.output(["cat-file", "blob", link.hash]);
      const folder = posix.isAbsolute(target) ? "" : posix.dirname(prefixes[index]);
      path = posix.join(folder, target, ...steps.slice(index + 1));
    }
    throw new InputError(`at ${quote(this.ref)}, its links go round in a circle`);
  }

  /** A file in the repository's own store of Git LFS objects. */
  private stored(hash: string, size: number): FileRanges | undefined {
    const gitFolder = resolve(this.root, this.output(["rev-parse", "--git-common-dir"]).trim());
    const path = join(gitFolder, "lfs", "objects", hash.slice(0, 2), hash.slice(2, 4), hash);
    return attempt("read", path, () => statOf(path))?.size === size ? openFile(path) : undefined;
  }

  /** Has Git LFS download a file from the repository's remote. */
  private fetched(path: string, pointer: Uint8Array, size: number): FileRanges {
    const advice = `install Git LFS, and run \`git lfs fetch\` for that commit`;
    const failure = (reason: string) =>
      new InputError(`Git LFS could not fetch ${quote(path)} at ${quote(this.ref)} (${reason}): ${advice}`);
    let file: FileRanges;
    try {
      file = this.capture(["lfs", "smudge", "--", path], { input: pointer, env: { GIT_LFS_SKIP_SMUDGE: "0" } });
    } catch (error) {
      throw error instanceof InputError ? failure(error.message) : error;
    }
    if (file.size !== size) throw failure(`it gave ${file.size} of ${size} bytes`);
    return file;
  }

  /** A command's output, which may be larger than memory. It lies in a file with no name, so a kill leaves nothing. */
  private capture(args: readonly string[], call: GitCallOptions): FileRanges {
    const path = join(process.getBuiltinModule("node:os").tmpdir(), `tgc-${crypto.randomUUID()}.tmp`);
    const into = attempt("write", path, () => fs.openSync(path, "wx+", 0o600));
    this.descriptors.push(into);
    fs.unlinkSync(path);
    this.output(args, { ...call, into });
    return { size: fs.fstatSync(into).size, read: (offset, length, spare) => readRange(into, offset, length, spare) };
  }

  /** What a command that has to succeed prints. */
  private output(args: readonly string[], call?: GitCallOptions): string {
    const { status, stdout, stderr } = this.git(args, call);
    if (status === 0) return stdout;
    const reason = stderr.split("\n").find((line) => /error|fatal|git:/i.test(line)) ?? stderr.trim();
    throw new InputError(`\`git ${args[0]}\` failed: ${reason}`);
  }

  private git(args: readonly string[], { input, into, env }: GitCallOptions = {}) {
    const result = process.getBuiltinModule("node:child_process").spawnSync("git", args, {
      cwd: this.root,
      input,
      env: { ...process.env, ...env },
      stdio: ["pipe", into ?? "pipe", "pipe"],
      encoding: "utf8",
      maxBuffer: Number.POSITIVE_INFINITY,
    });
    if (result.status === null && result.error) {
      throw new InputError(`cannot run git (${result.error.message}): install it, and put it on the PATH`);
    }
    return result;
  }
}
