/** A command is a launch at one set of sizes and addresses, as the words that a device reads. */
import type { Dim } from "../../dims/index.ts";
import type { PlanBuffer } from "../../plan/buffers.ts";
import { COMMAND, type Launch, WORD_BYTES } from "./contract.ts";
import { DimTable } from "./dim-table.ts";
import { launchAccesses } from "./executable.ts";

/** The least work, in operations, that repays the microsecond or two of waking other threads. A byte counts as four. */
const WORTH_SHARING = 200_000;

/** Several chunks for each thread even out the load, also when a thread is late. */
const CHUNKS_PER_THREAD = 8;

export const commandBytes = ({ args }: Launch<number>): number => WORD_BYTES * (COMMAND.headerWords + args.length);

/** What a command's header is worked out from. All but `launch` and `word` are indices of dims. */
interface Header {
  readonly launch: Launch<number>;
  readonly word: number;
  readonly tasks: number;
  readonly scratchBytes: number;
  readonly flops: number;
  readonly writtenBytes: readonly number[];
}

/**
 * The commands of some launches, end to end. Each word is a dim plus an address, and the list holds the index of both.
 * So new sizes cost one evaluation of each distinct dim and a write of the words that depend on them.
 */
export class CommandList {
  readonly bytes: Uint8Array;
  /** The most scratch memory that a task needs, at the latest sizes. */
  scratchBytes = 0;
  /** The launches that are given no tasks. A change takes effect at the next `encode`. */
  readonly skipped = new Set<Launch<number>>();
  private readonly halves: Int32Array;
  private readonly dims = new DimTable();
  /** For each buffer, its entry in `addresses` and the words that point into it. */
  private readonly buffers = new Map<PlanBuffer, { readonly entry: number; readonly words: number[] }>();
  /** The values of the dims, at the latest sizes. */
  private sizes?: Float64Array;
  /** Entry 0 stays 0, for the words that are not addresses. */
  private readonly addresses: Float64Array;
  private readonly dimOfWord: Int32Array;
  private readonly addressOfWord: Int32Array;
  private readonly symbolicWords: number[] = [];
  private readonly headers: Header[] = [];

  constructor(
    launches: readonly Launch<number>[],
    private readonly threads: number,
  ) {
    const { dims } = this;
    this.bytes = new Uint8Array(launches.reduce((bytes, launch) => bytes + commandBytes(launch), 0));
    this.halves = new Int32Array(this.bytes.buffer);
    this.dimOfWord = new Int32Array(this.bytes.length / WORD_BYTES).fill(dims.indexOf(0));
    this.addressOfWord = new Int32Array(this.dimOfWord.length);
    let word = 0;
    for (const launch of launches) {
      const isShared = threads > 1;
      this.headers.push({
        launch,
        word,
        tasks: dims.indexOf(launch.tasks),
        scratchBytes: dims.indexOf(launch.scratchBytes),
        flops: dims.indexOf(isShared ? launch.flops : 0),
        writtenBytes: isShared ? launchAccesses(launch).writes.map(({ bytes }) => dims.indexOf(bytes)) : [],
      });
      this.dimOfWord[word + COMMAND.kernel] = dims.indexOf(launch.kernel);
      this.dimOfWord[word + COMMAND.argumentCount] = dims.indexOf(launch.args.length);
      word += COMMAND.headerWords;
      for (const arg of launch.args) {
        if (arg.kind !== "size") {
          const uses = this.buffers.get(arg.buffer) ?? { entry: this.buffers.size + 1, words: [] };
          this.buffers.set(arg.buffer, uses);
          uses.words.push(word);
          this.addressOfWord[word] = uses.entry;
        }
        const dim = arg.kind === "size" ? arg.value : arg.byteOffset;
        if (typeof dim !== "number") this.symbolicWords.push(word);
        this.dimOfWord[word++] = dims.indexOf(dim);
      }
    }
    this.addresses = new Float64Array(this.buffers.size + 1);
  }

  /** Fills `bytes`. */
  encode(sizeOf: (dim: Dim) => number, addressOf: (buffer: PlanBuffer) => number): void {
    for (const [buffer, { entry }] of this.buffers) this.addresses[entry] = addressOf(buffer);
    const sizes = this.dims.evaluate(sizeOf);
    this.sizes = sizes;
    for (let word = 0; word < this.dimOfWord.length; word++) this.encodeWord(word, sizes);
    this.encodeHeaders(sizes);
  }

  /** Brings `bytes` up to date for other sizes, where the addresses are those of the last `encode`. */
  resize(sizeOf: (dim: Dim) => number): void {
    const sizes = this.dims.evaluate(sizeOf);
    for (const word of this.symbolicWords) this.encodeWord(word, sizes);
    this.encodeHeaders(sizes);
  }

  /** Brings `bytes` up to date for one buffer's new address. */
  move(buffer: PlanBuffer, address: number): void {
    const uses = this.buffers.get(buffer);
    if (!uses || !this.sizes) return;
    this.addresses[uses.entry] = address;
    for (const word of uses.words) this.encodeWord(word, this.sizes);
  }

  private encodeWord(word: number, sizes: Float64Array): void {
    this.setWord(word, sizes[this.dimOfWord[word]] + this.addresses[this.addressOfWord[word]]);
  }

  private encodeHeaders(sizes: Float64Array): void {
    let scratchBytes = 0;
    for (const header of this.headers) {
      const isSkipped = this.skipped.size > 0 && this.skipped.has(header.launch);
      const tasks = isSkipped ? 0 : Math.max(sizes[header.tasks], 0);
      let work = sizes[header.flops];
      for (const bytes of header.writtenBytes) work += 4 * sizes[bytes];
      const chunks = work >= WORTH_SHARING ? this.threads * CHUNKS_PER_THREAD : 1;
      this.setWord(header.word + COMMAND.tasks, tasks);
      this.setWord(header.word + COMMAND.chunk, Math.max(Math.floor(tasks / chunks), 1));
      scratchBytes = Math.max(scratchBytes, sizes[header.scratchBytes]);
    }
    this.scratchBytes = scratchBytes;
  }

  private setWord(word: number, value: number): void {
    this.halves[2 * word] = value;
    this.halves[2 * word + 1] = Math.floor(value / 2 ** 32);
  }
}
