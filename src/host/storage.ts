/** What stored executables need from the platform, beside the cache of `Compiler`. A browser has none of it. */
export interface Storage {
  /** The system and the kind of CPU, such as "linux-x64". Native code loads on no other. */
  readonly platform: string;
  /** The SHA-256 of the parts, end to end, in hexadecimal. */
  digest(parts: Iterable<Uint8Array | string>): string;
  /** Whether executables may be kept in the cache, and read from it. */
  cachesPlans(): boolean;
  /** The prepared folders that the environment names. */
  preparedFolders(): string[];
  /**
   * Has a child process do a build job, unless some process is already doing the job of this key. It keeps no process
   * alive, and settles when the job is over, however that went. Returns false if the job was another caller's.
   */
  buildInBackground(key: string, job: () => readonly Uint8Array[]): Promise<boolean>;
}
