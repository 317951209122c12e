// One simple command: its assignments, then a function, a builtin or a program.
import { basename } from 'node:path';
import { BUILTINS, DECLARATIONS, declare } from './builtins.ts';
import { getRealDirectory } from './change-directory.ts';
import { applyAssignment, expandWords } from './expand.ts';
import { getScriptText, LAUNCHERS, type Launch, unknownLauncher } from './launchers.ts';
import { hasOption, parseLeadingOptions } from './options.ts';
import { HIDDEN_REMOVAL, parseGitRemovals, parseHerdrRemovals } from './removals.ts';
import { assign, isKnown, isTainted, restore, type Shell } from './state.ts';
import type { Node, TypedNode } from './syntax.ts';
import type { Walk } from './walk.ts';

export function runCommand(walk: Walk, command: TypedNode<'Command'>, before: Shell): Shell[] {
  let shell: Shell = { ...before, status: 'either' };
  for (const part of [command.name ?? [], command.args].flat()) shell = walk.substitute(part, shell);
  const words = [command.name ?? [], command.args.filter((arg) => arg.type === 'Word')].flat();
  const argv = expandWords(words, shell);
  const [name] = argv;
  const outer = shell;
  const assignments = command.prefix.filter((part) => part.type === 'Assignment');
  for (const assignment of assignments) {
    shell = applyAssignment(assignment, walk.substitute(assignment, shell), name !== undefined);
  }
  if (name === undefined) return [shell];
  if (DECLARATIONS.has(name)) return [declare(name, command.args, outer)];
  const body = shell.functions.get(name);
  const after = body ? callFunction(walk, body, argv.slice(1), shell) : runBuiltin(walk, argv, shell);
  const temporary = assignments.map((assignment) => assignment.name);
  return after.map((result) => restore(result, outer, temporary));
}

function callFunction(walk: Walk, body: Node, args: string[], shell: Shell): Shell[] {
  const returned = walk.catchJumps(() => walk.run(body, [assign({ ...shell, locals: [] }, '@', args)]));
  return returned.map((result) => ({ ...restore(result, shell, ['@', ...result.locals]), locals: shell.locals }));
}

function runBuiltin(walk: Walk, argv: string[], shell: Shell): Shell[] {
  const [name = '', ...args] = argv;
  switch (name) {
    case 'command':
    case 'builtin': {
      const parsed = parseLeadingOptions(args);
      return hasOption(parsed, 'v', 'V') ? [shell] : walk.runNested(() => runBuiltin(walk, parsed.operands, shell));
    }
    case 'eval':
      return walk.runScript(args.slice(args[0] === '--' ? 1 : 0).join(' '), shell);
    case 'source':
    case '.':
      return walk.catchJumps(() => walk.runScript(getScriptText(args[0] ?? '', shell), shell));
    case 'trap': {
      const [action = ''] = parseLeadingOptions(args).operands;
      // A trap may fire at any point: it is followed here, and again where the shell ends.
      walk.runIsolated(() => walk.runScript(action, { ...shell, traps: [] }));
      return [{ ...shell, traps: [...new Set([...shell.traps, action])] }];
    }
    case 'exit':
      walk.runIsolated(() => [shell]);
      return [];
    case 'break':
    case 'continue':
    case 'return':
      walk.jump(shell);
      return [shell];
  }
  const builtin = BUILTINS.get(name);
  if (builtin) return builtin(args, shell);
  launch(walk, { argv, shell: { ...shell, traps: [] } });
  return [shell];
}

function launch(walk: Walk, started: Launch): void {
  const { shell } = started;
  if ('script' in started) {
    walk.runIsolated(() => walk.runScript(started.script, shell));
    return;
  }
  const [path = '', ...args] = started.argv;
  const program = basename(path);
  const isHidden = !isKnown(program);
  const { removals } = walk.findings;
  if (isTainted(program)) removals.push(HIDDEN_REMOVAL);
  if (program === 'git' || isHidden) {
    removals.push(
      ...parseGitRemovals(args, shell).filter(({ cwd }) => !cwd || walk.ranProgram || getRealDirectory(cwd)),
    );
  }
  if (program === 'herdr' || (isHidden && args.includes('--workspace')))
    removals.push(...parseHerdrRemovals(args, shell));
  if (program === 'gleaner' && args.includes('reap') && removals.length === 0) walk.findings.reapsFirst = true;
  const launcher = isHidden ? unknownLauncher : LAUNCHERS.get(program);
  for (const next of launcher?.(args, shell) ?? []) walk.runNested(() => launch(walk, next));
  walk.ranProgram = true;
}
