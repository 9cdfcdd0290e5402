/** The user's own onnxruntime-node, in a child process. */
import type { ChildProcess } from "node:child_process";
import { join, resolve } from "node:path";
import type { InferenceSession, Tensor } from "onnxruntime-common";
import { quote, TgcError, UnsupportedError } from "../errors.ts";
import { peek } from "./node-files.ts";
import type { OnnxruntimeProcess, RawTensor, RawTensors } from "./processes.ts";

const PACKAGE = "onnxruntime-node";

type Request = { readonly from: string } | { readonly path: string } | { readonly feeds: RawTensors };

interface Reply {
  readonly outputs?: RawTensors;
  readonly error?: string;
}

/** The whole program of the child, so it may name nothing outside itself. It ends when its parent goes. */
function serve(): void {
  const arrays: Record<string, new (buffer: ArrayBuffer) => unknown> = {
    float16: Uint16Array,
    float32: Float32Array,
    float64: Float64Array,
    int8: Int8Array,
    int16: Int16Array,
    int32: Int32Array,
    int64: BigInt64Array,
    uint16: Uint16Array,
    uint32: Uint32Array,
    uint64: BigUint64Array,
  };
  let ort: { InferenceSession: typeof InferenceSession; Tensor: new (...parts: unknown[]) => Tensor };
  let session: InferenceSession;
  const toOrt = ({ type, dims, data }: RawTensor) =>
    new ort.Tensor(
      type,
      Array.isArray(data) ? data : new (arrays[type] ?? Uint8Array)(new Uint8Array(data as Uint8Array).buffer),
      dims,
    );
  const toRaw = ({ type, dims, data }: Tensor): RawTensor => ({
    type,
    dims,
    data: Array.isArray(data) ? data : new Uint8Array(data.buffer, data.byteOffset, data.byteLength),
  });
  async function answer(request: Request): Promise<Reply> {
    if ("from" in request) {
      ort = process.getBuiltinModule("node:module").createRequire(request.from)("onnxruntime-node");
    } else if ("path" in request) {
      session = await ort.InferenceSession.create(request.path, { logSeverityLevel: 4 });
    } else {
      const results = await session.run(
        Object.fromEntries([...request.feeds].map(([name, raw]) => [name, toOrt(raw)])),
      );
      return { outputs: new Map(Object.entries(results).map(([name, tensor]) => [name, toRaw(tensor)])) };
    }
    return {};
  }
  process.on("disconnect", () => process.exit());
  process.on("message", async (request: Request) => {
    process.send?.(await answer(request).catch((error) => ({ error: String(error?.message ?? error) })));
  });
}

class Child implements OnnxruntimeProcess {
  hasEnded = false;
  private readonly child: ChildProcess;
  private onReply?: (reply: Reply) => void;

  constructor() {
    // NODE_OPTIONS may load `tgc/register`, which puts tgc in the package's place.
    this.child = process.getBuiltinModule("node:child_process").spawn(process.execPath, ["--eval", `(${serve})()`], {
      stdio: ["ignore", "ignore", "ignore", "ipc"],
      serialization: "advanced",
      env: { ...process.env, NODE_OPTIONS: "" },
    });
    const onEnd = (error: string) => {
      this.hasEnded = true;
      this.onReply?.({ error });
    };
    this.child.on("message", (reply: Reply) => this.onReply?.(reply));
    this.child.on("error", ({ message }) => onEnd(`its process failed: ${message}`));
    this.child.on("exit", (status, signal) => onEnd(`it crashed with ${signal ?? `status ${status}`}`));
  }

  ask(request: Request): Promise<Reply> {
    if (this.hasEnded) return Promise.resolve({ error: "its process has ended" });
    return new Promise((resolve) => {
      this.onReply = resolve;
      this.child.send(request);
    });
  }

  async load(path: string): Promise<void> {
    const { error } = await this.ask({ path });
    if (error === undefined) return;
    // The path is that of a scratch file, which means nothing to the user.
    throw new TgcError(
      `onnxruntime cannot load the model: ${error.replace(`Load model from ${path} failed:`, "").trim()}`,
    );
  }

  async run(feeds: RawTensors): Promise<RawTensors> {
    const { outputs, error } = await this.ask({ feeds });
    if (outputs) return outputs;
    throw new TgcError(`onnxruntime cannot run the model: ${error?.trim()}`);
  }

  end(): void {
    this.hasEnded = true;
    this.child.kill("SIGKILL");
  }
}

function requireInstalled(from: string): void {
  const folders = process.getBuiltinModule("node:module").createRequire(from).resolve.paths(PACKAGE) ?? [];
  const manifest = folders.map((folder) => peek(join(folder, PACKAGE, "package.json"))).find(Boolean);
  if (!manifest) {
    throw new UnsupportedError(
      `${PACKAGE} is not installed in ${quote(process.cwd())} or a folder above it: run npm install ${PACKAGE} there`,
    );
  }
  if (/"name"\s*:\s*"(onnxruntime-shim|tgc)"/.test(new TextDecoder().decode(manifest))) {
    throw new UnsupportedError(
      `in this project, ${PACKAGE} is the stand-in that runs on tgc: run the command in a folder that has the real package`,
    );
  }
}

export async function startOnnxruntime(): Promise<OnnxruntimeProcess> {
  const from = resolve("package.json");
  requireInstalled(from);
  const child = new Child();
  const { error } = await child.ask({ from });
  if (error === undefined) return child;
  child.end();
  throw new UnsupportedError(`${PACKAGE} is installed, but does not load, so install it again: ${error}`);
}
