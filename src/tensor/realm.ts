/** Each realm, such as an iframe or a test runner's sandbox, has its own classes, which `instanceof` tells apart. */

type ArrayClass = new (buffer: ArrayBufferLike, byteOffset: number, length: number) => unknown;

/** A typed array of another realm as one of this realm, over the same memory. Anything else is returned as it is. */
export function inThisRealm<Values extends ArrayLike<unknown>>(values: Values): Values {
  if (!ArrayBuffer.isView(values) || (values as unknown) instanceof Object) return values;
  const Native: ArrayClass = Reflect.get(globalThis, Reflect.get(values, Symbol.toStringTag) as string);
  return new Native(values.buffer, values.byteOffset, values.length) as Values;
}
