/** Large weights that are mapped from their files, so that only the pages that kernels read take memory. */
import { UnsupportedError } from "../../../errors.ts";
import type { FileRanges } from "../../../host/host.ts";
import type { FilePosition, Weight } from "../../../tensor/weight.ts";
import { type Device, PAGE, storageOf } from "../contract.ts";
import type { Heap } from "./heap.ts";

/**
 * From this size, a weight that kernels read unpacked is taken for a lookup table, most of whose rows are never read.
 */
const WORTH_MAPPING = 2 ** 22;

/** Whether a weight's bytes in its file are the bytes that kernels read. */
export const liesAsInMemory = ({ isStored, dtype }: Weight): boolean =>
  isStored && storageOf(dtype, "constant") === dtype && dtype !== "bool";

/** A range of a file that is mapped at an address. */
interface FileMapping {
  readonly file: FileRanges;
  readonly address: number;
  readonly offset: number;
  readonly length: number;
  /** The file's descriptor when it was last mapped. */
  descriptor?: number;
}

export class FileMappings {
  private readonly mappings: FileMapping[] = [];

  constructor(
    private readonly device: Device,
    private readonly heap: Heap,
  ) {}

  isWorthMapping(weight: Weight): boolean {
    const isInOpenFile = weight.place?.file?.descriptor !== undefined;
    return (
      this.device.map !== undefined && weight.byteLength >= WORTH_MAPPING && isInOpenFile && liesAsInMemory(weight)
    );
  }

  /** Maps a weight permanently, and returns its address. Undefined if the system refuses. */
  add({ place, byteLength }: Weight): number | undefined {
    const { file, offset } = place as Required<FilePosition>;
    const lead = offset % PAGE;
    // The block ends in a page that is not mapped, for the loads that run past the end of a buffer.
    const address = PAGE * Math.ceil(this.heap.allocate(byteLength + 4 * PAGE).address / PAGE);
    const mapping = { file, address, offset: offset - lead, length: lead + byteLength };
    if (!this.show(mapping)) return undefined;
    this.mappings.push(mapping);
    return address + lead;
  }

  /** To be called before kernels run. It refuses a file that has been written to, as a mapping would show the change. */
  refresh(): void {
    for (const mapping of this.mappings) {
      // Even an empty read checks the file.
      mapping.file.read(0, 0);
      if (!this.show(mapping)) throw new UnsupportedError("the system would not map the model's weights into memory");
    }
  }

  /** Maps a file, and maps it again once a private copy has taken its place. Returns false if the system refuses. */
  private show(mapping: FileMapping): boolean {
    const { file, address, offset, length } = mapping;
    const descriptor = file.descriptor as number;
    if (descriptor !== mapping.descriptor && this.device.map?.(address, descriptor, offset, length)) {
      mapping.descriptor = descriptor;
    }
    return descriptor === mapping.descriptor;
  }
}
