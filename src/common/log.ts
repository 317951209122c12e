type LogLine = (fields: object, event: string) => void;

/** The part of a pino logger that we use. The message is the event's name. */
export interface Log {
  info: LogLine;
  warn: LogLine;
  error: LogLine;
}

export const silentLog: Log = { info() {}, warn() {}, error() {} };
