/** Finds speech in synthetic vowels between silences. */
const assert = require("node:assert/strict");
const { NonRealTimeVAD } = require("@ricky0123/vad-node");
const measure = require("./measure.cjs");

const [RATE, FRAME] = [16000, 1536];
const FORMANTS = [
  [730, 1090, 2440],
  [270, 2290, 3010],
  [570, 840, 2410],
  [530, 1840, 2480],
];

/** Ten seconds: four syllables a second, as harmonics of a wavering pitch, with a pause every few seconds. */
function voice() {
  let phase = 0;
  return Float32Array.from({ length: 10 * RATE }, (_, i) => {
    const time = i / RATE;
    if (time % 5 < 1 || time % 5 > 3) return 0;
    const pitch = 125 + 25 * Math.sin(5 * time);
    phase += (2 * Math.PI * pitch) / RATE;
    let sample = 0;
    for (let k = 1; k < 30; k++) {
      for (const formant of FORMANTS[Math.floor(4 * time) % FORMANTS.length]) {
        sample += Math.sin(k * phase) / (k * (1 + ((k * pitch - formant) / 80) ** 2));
      }
    }
    return 0.5 * sample * Math.abs(Math.sin(4 * Math.PI * time));
  });
}

const audio = voice();
measure(async () => {
  const vad = await NonRealTimeVAD.new();
  return async () => {
    const [exact, close] = [[], []];
    for await (const { start, end } of vad.run(audio, RATE)) exact.push([start, end]);
    assert.ok(exact.length > 0, "no speech was found");
    for (let at = 0; at + FRAME <= audio.length; at += FRAME) {
      close.push((await vad.frameProcessor.process(audio.subarray(at, at + FRAME))).probs.isSpeech);
    }
    vad.frameProcessor.reset();
    return { exact, close };
  };
});
