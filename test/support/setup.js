import fc from "fast-check";

// Properties are seeded, so a failure repeats. SEED and RUNS explore further.
fc.configureGlobal({ seed: Number(process.env.SEED ?? 2026), numRuns: Number(process.env.RUNS ?? 100) });
