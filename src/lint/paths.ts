import { host } from "#host";

const stepsOf = (path: string) => host.resolve(path).split(/[/\\]/).filter(Boolean);

/** A file as a config or baseline in `folder` names it, which is the same on every system and from every folder. */
export function pathFrom(folder: string, file: string): string {
  const [from, to] = [stepsOf(folder), stepsOf(file)];
  let shared = 0;
  while (shared < from.length && from[shared] === to[shared]) shared++;
  return [...from.slice(shared).fill(".."), ...to.slice(shared)].join("/");
}
