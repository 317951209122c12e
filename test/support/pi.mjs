// The real pi, offline, with a scripted model on loopback. scripts/install-pi.sh installs it.
import { once } from 'node:events';
import { existsSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { json } from 'node:stream/consumers';
import { waitUntil } from './environment.mjs';
import { REPOSITORY_ROOT } from './fixtures.mjs';
import { requireCapability } from './test.mjs';

const installDirectory = process.env.GLEANER_TEST_PI ?? join(REPOSITORY_ROOT, '.cache/pi');
const program = join(installDirectory, 'node_modules/@earendil-works/pi-coding-agent/dist/bundle/cli.js');

export const requirePi = (context) =>
  requireCapability(context, existsSync(join(installDirectory, 'installed')), 'pi: run scripts/install-pi.sh');

/** Steps of a model's script. */
export const createToolCall = (name, input) => ({ name, input });
export const createBashCall = (command) => createToolCall('bash', { command });
export const NO_RESPONSE = Symbol('no response');

function writeResponse(response, step, requestNumber) {
  const request = (tool) => ({ name: tool.name, arguments: JSON.stringify(tool.input) });
  const delta = step
    ? { tool_calls: [{ index: 0, id: `call_${requestNumber}`, type: 'function', function: request(step) }] }
    : { content: 'done' };
  const choices = [
    { index: 0, delta: { role: 'assistant', ...delta }, finish_reason: null },
    { index: 0, delta: {}, finish_reason: step ? 'tool_calls' : 'stop' },
  ];
  response.writeHead(200, { 'content-type': 'text/event-stream' });
  for (const choice of choices) response.write(`data: ${JSON.stringify({ choices: [choice] })}\n\n`);
  response.end('data: [DONE]\n\n');
}

/** Each request consumes the next of `steps`. When none remain, the model replies "done". */
async function startModel(environment, steps) {
  const model = { steps: [...steps], results: [], requests: 0 };
  const server = createServer(async (request, response) => {
    const last = (await json(request)).messages.at(-1);
    if (last.role === 'tool') model.results.push(last.content);
    const requestNumber = ++model.requests;
    const next = model.steps.shift();
    const step = typeof next === 'function' ? await next(model.results.at(-1)) : next;
    if (step !== NO_RESPONSE) writeResponse(response, step, requestNumber);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  environment.onClose(() => server.close().closeAllConnections());
  return Object.assign(model, { url: `http://127.0.0.1:${server.address().port}/v1` });
}

function createRpcClient(child, model) {
  const events = [];
  createInterface({ input: child.stdout }).on('line', (line) => events.push(JSON.parse(line)));
  const waitForEvent = (from, matches) =>
    waitUntil(() => {
      const event = events.slice(from).find(matches);
      if (!event && child.exitCode !== null) throw new Error(`pi has exited: ${child.output.stderr}`);
      return event;
    }, `an event from pi: ${matches}`);
  let commandCount = 0;

  /** Sends a command, such as `{type: 'new_session'}`, and resolves with its response. */
  function command(fields) {
    const id = String(++commandCount);
    child.stdin.write(`${JSON.stringify({ id, ...fields })}\n`);
    return waitForEvent(0, (event) => event.type === 'response' && event.id === id);
  }

  /** Starts a turn in which the model takes these steps. */
  function startTurn(...steps) {
    model.steps.push(...steps);
    return command({ type: 'prompt', message: 'go' });
  }

  /** Runs a complete turn. Resolves with the tool results that the model received. */
  async function runTurn(...steps) {
    const [eventsBefore, resultsBefore] = [events.length, model.results.length];
    await startTurn(...steps);
    await waitForEvent(eventsBefore, (event) => event.type === 'agent_end');
    return model.results.slice(resultsBefore);
  }

  function quit() {
    child.stdin.end();
    return child.done;
  }

  const listNotices = () => events.filter((event) => event.method === 'notify').map((event) => event.message);
  return { events, command, startTurn, runTurn, quit, listNotices };
}

let instanceCount = 0;

/**
 * Starts pi, and resolves with its child process with `model` ({steps, results, requests}). A step is a tool call,
 * NO_RESPONSE, or a function from the last result to one of those.
 * Print mode runs `steps` and exits: await `pi.done`. RPC mode resolves once pi responds, and adds the RPC methods.
 * `extensions` defaults to this package; `launcher` goes before pi's command line. A worker is a pi with PI_SUBAGENT_ID in `env`.
 */
export async function startPi(
  environment,
  { mode = 'print', steps = [], extensions = [REPOSITORY_ROOT], launcher = [], ...options } = {},
) {
  const model = await startModel(environment, steps);
  const agentDirectory = options.env?.PI_CODING_AGENT_DIR ?? environment.createDirectory(`pi-${++instanceCount}`);
  const fake = { baseUrl: model.url, api: 'openai-completions', apiKey: 'unused', models: [{ id: 'm' }] };
  writeFileSync(join(agentDirectory, 'models.json'), JSON.stringify({ providers: { fake } }));

  const args = ['--provider', 'fake', '--model', 'm', ...extensions.flatMap((path) => ['-e', path])];
  const [command, ...commandArgs] = [...launcher, process.execPath, program, ...args];
  const child = environment.spawn(command, [...commandArgs, ...(mode === 'rpc' ? ['--mode', 'rpc'] : ['-p', 'go'])], {
    ...options,
    env: { PI_CODING_AGENT_DIR: agentDirectory, PI_OFFLINE: '1', ...options.env },
    // Print mode waits for the end of an open stdin.
    stdio: [mode === 'rpc' ? 'pipe' : 'ignore', 'pipe', 'pipe'],
  });
  const pi = Object.assign(child, { model });
  if (mode === 'rpc') {
    Object.assign(pi, createRpcClient(child, model));
    pi.sessionFile = (await pi.command({ type: 'get_state' })).data.sessionFile;
  }
  return pi;
}
