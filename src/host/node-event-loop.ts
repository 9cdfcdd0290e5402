/**
 * Awaiting a promise that is already settled does not return to the event loop, so a loop of runs would hold up all
 * timers and I/O. This lets the loop turn every few milliseconds.
 */
import type { MessagePort } from "node:worker_threads";

/** A turn takes up to a tenth of a millisecond, so one in this time costs a loop of short runs about one percent. */
const MILLISECONDS_BETWEEN_TURNS = 8;

let lastTurn = Date.now();
let turn: Promise<void> | undefined;
let port: MessagePort | undefined;

/**
 * A port whose messages come back to it. Unlike `setImmediate`, it is not replaced by a test's fake timers. Node delivers
 * a thousand messages to one port without a turn between them, so each message goes to the other port and back.
 */
function echoingPort(): MessagePort {
  const { port1, port2 } = new (process.getBuiltinModule("node:worker_threads").MessageChannel)();
  port2.on("message", () => port2.postMessage(null)).unref();
  return port1;
}

function nextTurn(): Promise<void> {
  return new Promise((resume) => {
    port ??= echoingPort();
    // The port keeps the process alive only while it has a listener.
    port.once("message", () => {
      turn = undefined;
      lastTurn = Date.now();
      resume();
    });
    port.postMessage(null);
  });
}

export function yieldIfDue(): Promise<void> | undefined {
  // The clock may be set back.
  if (!turn && Math.abs(Date.now() - lastTurn) >= MILLISECONDS_BETWEEN_TURNS) turn = nextTurn();
  return turn;
}

/** Whether a run is waiting for the present turn of the event loop to end. */
export const isYielding = (): boolean => turn !== undefined;
