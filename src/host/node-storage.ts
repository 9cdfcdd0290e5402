import { delimiter } from "node:path";
import { buildInBackground } from "./node-background.ts";
import type { Storage } from "./storage.ts";

function digest(parts: Iterable<Uint8Array | string>): string {
  const hash = process.getBuiltinModule("node:crypto").createHash("sha256");
  for (const part of parts) hash.update(part);
  return hash.digest("hex");
}

export const storage: Storage = {
  platform: `${process.platform}-${process.arch}`,
  digest,
  cachesPlans: () => process.env.TGC_PLAN_CACHE !== "off",
  preparedFolders: () => (process.env.TGC_PREPARED ?? "").split(delimiter).filter(Boolean),
  buildInBackground,
};
