/** Something a person or a coordinating agent should act on. */
export interface Notice {
  /** Such as `stall`, `runaway`, `reap-deferred` or `leftover-test-processes`. */
  kind: string;
  /** The same for every delivery of one notice, so that a receiver can drop repeats. */
  messageId: string;
  title: string;
  /** The observation and the suggested action. */
  text: string;
  /** The Herdr pane it concerns. */
  pane?: string;
  /** The socket of that pane's Herdr, where it is known. */
  server?: string;
  /** The remaining fields are set for a stall or a runaway. `pid` and `start` identify its process. */
  pid?: number;
  start?: number;
  owner?: string;
  signals?: string[];
  occasion?: 'opened' | 'further' | 'reminder' | 'recovered';
}
