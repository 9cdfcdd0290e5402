/** What every engine says of an index that does not lie in its axis. A size or an index may be symbolic. */
export function indexOutOfRange(index: number | bigint | string, size: number | string): string {
  const range = Number(size) > 0 ? `: it must be from -${size} to ${Number(size) - 1}` : "";
  return `index ${index} is out of range for an axis of size ${size}${range}`;
}
