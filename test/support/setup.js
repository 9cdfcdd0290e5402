import fc from "fast-check";
import { afterAll } from "vitest";
import { closeBrowser } from "./browser.js";

// Properties are seeded, so a failure repeats. SEED and RUNS explore further.
fc.configureGlobal({ seed: Number(process.env.SEED ?? 2026), numRuns: Number(process.env.RUNS ?? 100) });

afterAll(closeBrowser, 60_000);
