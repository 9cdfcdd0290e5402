/**
 * A loop in a list of commands lies between two jumps. A jump is a command that the device runs itself, and has one of
 * these in place of a kernel's index.
 *
 * - `enter` sets the turn to 0, and jumps past the loop unless there is a turn to run.
 * - `next` adds 1 to the turn, and jumps back if there is another.
 */
export const JUMPS = { enter: -1, next: -2 } as const;

/**
 * The places of a jump's arguments: the addresses of the three views of a `repeat`, and how far the jump goes from its
 * own start, in commands and in words. The device ignores any further arguments.
 */
export const JUMP_ARGUMENTS = { turn: 0, limit: 1, condition: 2, commands: 3, words: 4 } as const;
