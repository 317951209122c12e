import type { Change } from './change.ts';

export interface Installation {
  changes: Change[];
  /** Key paths of containers that existed and were empty before installation. Uninstalling preserves them. */
  keep?: string[];
}

/** A program that `setup` can hook Gleaner into. */
export interface Target {
  /**
   * The file or directory that setup writes. It identifies the installation: an agent can have several config
   * directories.
   */
  path: string;
  /** Whether the program is installed. */
  isPresent(): boolean;
  isSetUp(): Promise<boolean>;
  /** `root` is this package's directory. */
  install(root: string): Promise<Installation>;
  uninstall(keep: readonly string[]): Promise<Change[]>;
  /** What the user still has to do after an install. */
  nextStep: string;
}
