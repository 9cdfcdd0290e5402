/** A cache's bytes as the pieces that its runs have appended. They are joined only if the cache is read. */

/** The last entries of a tensor, in row-major order. */
export interface Piece {
  readonly bytes: Uint8Array;
  readonly earlier?: Piece;
}

/** `rows` is the number of positions along the axes before the one that grows. */
export function joined(last: Piece, rows: number, byteLength: number): Uint8Array {
  const whole = new Uint8Array(byteLength);
  const rowBytes = byteLength / rows;
  let start = rowBytes;
  for (let piece: Piece | undefined = last; piece; piece = piece.earlier) {
    const width = piece.bytes.length / rows;
    start -= width;
    for (let row = 0; row < rows; row++) {
      whole.set(piece.bytes.subarray(row * width, (row + 1) * width), row * rowBytes + start);
    }
  }
  return whole;
}
