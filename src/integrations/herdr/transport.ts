import { connect, type Socket } from 'node:net';
import { getErrorCode } from '../../common/errors.ts';
import { toPrintable } from '../../common/text.ts';

/** `absent`: no server is listening. `unanswered`: the request failed; `code` is set if the server sent an error. */
export type Response<T> = { state: 'answered'; value: T } | RequestFailure;
export type RequestFailure = { state: 'absent' } | { state: 'unanswered'; why: string; code?: string };

const MAX_LINE_CHARACTERS = 16 * 2 ** 20;
// EACCES means that the server and its panes belong to another user.
const NOT_RUNNING_CODES = new Set(['ENOENT', 'ENOTDIR', 'ENOTSOCK', 'ECONNREFUSED', 'EACCES']);

export const isNotRunningError = (error: unknown): boolean => NOT_RUNNING_CODES.has(getErrorCode(error) ?? '');

export const createRequestFailure = (server: string, problem: string, code?: string): RequestFailure => ({
  state: 'unanswered',
  why: toPrintable(`Herdr at ${server} ${problem}`),
  ...(code && { code }),
});

/** Sends one request and passes on each line that comes back. `onEnd` is not called after `socket.destroy()`. */
export function openRequest(
  server: string,
  request: { method: string; params: object },
  onLine: (line: string) => void,
  onEnd: (end: RequestFailure) => void,
): Socket {
  const socket = connect({ path: server }).setEncoding('utf8');
  const end = (outcome: RequestFailure) => {
    socket.destroy();
    onEnd(outcome);
  };
  let partial = '';
  socket.on('data', (text: string) => {
    const lines = text.split('\n');
    lines[0] = partial + lines[0];
    partial = lines.pop() ?? '';
    for (const line of lines) if (!socket.destroyed) onLine(line);
    if (partial.length > MAX_LINE_CHARACTERS) end(createRequestFailure(server, 'sent a line of over 16 MiB'));
  });
  socket.on('end', () => end(createRequestFailure(server, 'closed the connection')));
  socket.on('error', (error) =>
    end(
      isNotRunningError(error)
        ? { state: 'absent' }
        : createRequestFailure(server, `cannot be reached (${getErrorCode(error)})`),
    ),
  );
  // No half-close: Herdr takes that as the end of a subscription.
  socket.write(`${JSON.stringify({ id: 'gleaner', ...request })}\n`);
  return socket;
}

/** Sends `request` and reads one reply line. Herdr has no timeout of its own. */
export function sendRequest(
  server: string,
  request: { method: string; params: object },
  timeoutMs: number,
  abort?: AbortSignal,
): Promise<Response<string>> {
  return new Promise((resolve) => {
    const finish = (response: Response<string>) => {
      clearTimeout(timer);
      abort?.removeEventListener('abort', failWithTimeout);
      socket.destroy();
      resolve(response);
    };
    const failWithTimeout = () => finish(createRequestFailure(server, 'did not answer in time'));
    const socket = openRequest(server, request, (value) => finish({ state: 'answered', value }), finish);
    // Timers fire before I/O is polled. `setImmediate` lets a reply that has already arrived be read first.
    const timer = setTimeout(() => setImmediate(failWithTimeout), timeoutMs);
    abort?.addEventListener('abort', failWithTimeout);
    if (abort?.aborted) failWithTimeout();
  });
}
