/** The command as the child process of an `auto` session. */
import { takeJob } from "../src/host/node-background.ts";
import { doJob } from "../src/runtime/stored/job.ts";

export const buildForSession = (lock: string): Promise<void> => doJob(takeJob(lock));
