import { rmSync } from 'node:fs';
import { describe, expect } from 'vitest';
import { CLI_PATH } from '../support/fixtures.mjs';
import { startHookedAgent } from '../support/hooked-agent.mjs';
import { installStub, useMinimalPath } from '../support/setup-files.mjs';
import { test } from '../support/test.mjs';

const SILENT_SUCCESS = { status: 0, stdout: '', stderr: '' };
const formatPayload = (command, fields) =>
  JSON.stringify({ hook_event_name: 'PreToolUse', tool_name: 'Bash', ...fields, tool_input: { command } });
const matchDenial = (reason) => ({
  hookSpecificOutput: {
    hookEventName: 'PreToolUse',
    permissionDecision: 'deny',
    permissionDecisionReason: expect.stringMatching(reason),
  },
});

function expectDenial({ status, stdout }, reason) {
  expect(status).toBe(0);
  expect(JSON.parse(stdout)).toEqual(matchDenial(reason));
}

test.for(['claude', 'codex'])(
  'the %s hook denies removal of a held worktree and allows it after the suggested command',
  async (host, { environment }) => {
    const worktree = environment.createWorktree("it's busy");
    const holder = Number(
      (await environment.run('sh', ['-c', 'sleep 600 >/dev/null 2>&1 & echo $!'], { cwd: worktree, detached: true }))
        .stdout,
    );
    const agent = startHookedAgent(environment, host, { cwd: environment.repo });
    const call = { tool_name: 'Bash', tool_input: { command: `cd .. && git -C repo worktree remove "../it's busy"` } };

    const result = await agent.hook('PreToolUse', call);
    expectDenial(result, new RegExp(`\\b${holder}\\b`));
    const [step] = /(?<=gleaner )reap --checkout '.*'/.exec(
      JSON.parse(result.stdout).hookSpecificOutput.permissionDecisionReason,
    );
    await agent.bash(`node '${CLI_PATH}' ${step}`);
    expect(await agent.hook('PreToolUse', call)).toEqual(SILENT_SUCCESS);
  },
);

test('the hook treats an agent as a holder of its worktree, except for its own ExitWorktree call', async ({
  environment,
}) => {
  const worktree = environment.createWorktree('wt');
  const agent = startHookedAgent(environment, 'claude', { cwd: worktree });
  await agent.startMcpServer();
  expect(await agent.getDenialReason('Bash', { command: 'git worktree remove .' })).toContain(String(agent.pid));
  expect(await agent.getDenialReason('ExitWorktree', { action: 'remove' })).toBeUndefined();

  const leak = await agent.leak();
  expect(await agent.getDenialReason('ExitWorktree', { action: 'remove' })).toContain(String(leak));
  expect(await agent.getDenialReason('ExitWorktree', { action: 'keep' })).toBeUndefined();
});

test.for([
  ['a line that removes nothing', formatPayload('git worktree list')],
  ['a mention', formatPayload('echo git worktree remove x')],
  ['another tool', formatPayload('git worktree remove $(x)', { tool_name: 'apply_patch' })],
  ['another event', formatPayload('git worktree remove "', { hook_event_name: 'PostToolUse' })],
  ['a long line', formatPayload(`echo ${'é'.repeat(1e6)}`)],
  ['no input', ''],
  ['null', 'null'],
  ['bytes', Buffer.from([0xff, 0xfe, 0])],
  ['a cut-off line that removes nothing', formatPayload('make all').slice(0, -5)],
  ['a call with no input', '{"hook_event_name":"PreToolUse","tool_name":"Bash","tool_input":null}'],
])('the hook prints nothing for %s', async ([, input], { environment }) => {
  expect(await environment.runGleaner(['hook', 'claude'], { input })).toEqual({ ...SILENT_SUCCESS, signal: null });
});

describe('the hook denies a possible removal that it cannot check', () => {
  test.for([
    ['cut-off input', formatPayload('git worktree remove wt').slice(0, -4), /cut off/],
    ['a cut-off ExitWorktree', '{"tool_name":"ExitWorktree","tool_input":{"act', /cut off/],
    ['a command that is no text', formatPayload(['git', 'worktree', 'remove', 'wt']), /malformed/],
    ['a line that does not parse', `\uFEFF${formatPayload('git worktree remove "wt')}\r\n`, /pars/],
    ['input past the limit', formatPayload(' '.repeat(17 * 2 ** 20)), /16 MiB/],
  ])('%s', async ([, input, reason], { environment }) => {
    expectDenial(await environment.runGleaner(['hook', 'claude'], { input }), reason);
  });

  test('stalled input is denied if it mentions a removal and ignored otherwise', async ({ environment }) => {
    const [withRemoval, withoutRemoval] = ['{"tool_input":{"command":"git worktree remove w', ''].map((input) => {
      const hook = environment.spawn('node', [CLI_PATH, 'hook', 'codex']);
      hook.stdin.write(input);
      return hook.done;
    });
    expectDenial(await withRemoval, /cut off/);
    expect(await withoutRemoval).toMatchObject(SILENT_SUCCESS);
  });

  test('a removal is denied when git hangs', async ({ environment }) => {
    const input = formatPayload('git worktree remove wt', { cwd: environment.repo });
    environment.createWorktree('wt');
    rmSync(`${useMinimalPath(environment)}/git`);
    installStub(environment.env.PATH, 'git', 'exec sleep 600');
    expectDenial(await environment.runGleaner(['hook', 'claude'], { input }), /git/);
  });
});

test('on Windows the hook is a no-op and the pi extension warns once', async ({ environment }) => {
  const windows = ['--import', 'data:text/javascript,Object.defineProperty(process,"platform",{value:"win32"})'];
  const input = formatPayload('git worktree remove "wt');
  expect(await environment.run('node', [...windows, CLI_PATH, 'hook', 'claude'], { input })).toMatchObject(
    SILENT_SUCCESS,
  );

  const loadTwice = `import(process.argv[1]).then(({ default: load }) => {
    for (const _ of [1, 2]) load({ on: (_, handler) => handler({}, { ui: { notify: (text) => console.log(text) } }) });
  })`;
  const { stdout } = await environment.run('node', [...windows, '-e', loadTwice, CLI_PATH.replace('cli.mjs', 'pi.js')]);
  expect(stdout).toMatch(/^Gleaner is inactive.*\n$/);
});
