// Abstract interpreter: follows every path through a script, with one `Shell` per distinct state.
import { GleanerError } from '../../../common/errors.ts';
import { invalidateArithmeticVariables } from './builtins.ts';
import { runCommand } from './commands.ts';
import { createUnknownOutput } from './expand.ts';
import { runAndOr, runCase, runConditional, runConditionLoop, runForLoop, runPipeline, runRedirected } from './flow.ts';
import type { Removal } from './removals.ts';
import { assign, deriveUnknown, isTainted, merge, type Shell, withStatus } from './state.ts';
import { getChildren, type Node, parseScript, type TypedNode } from './syntax.ts';

export interface Findings {
  removals: Removal[];
  /** The line runs `gleaner reap` before its first removal. */
  reapsFirst: boolean;
}

const MAX_DEPTH = 100;

export class Walk {
  readonly findings: Findings = { removals: [], reapsFirst: false };
  /** An earlier program may have created a directory that does not exist yet. */
  ranProgram = false;
  #depth = 0;
  /** For each enclosing loop and function, the states at `break`, `continue` or `return`. */
  #jumps: Shell[][] = [];
  private readonly deadline: number;

  /** `deadline` is on the clock of `performance.now()`. */
  constructor(deadline: number) {
    this.deadline = deadline;
  }

  runScript(text: string, shell: Shell): Shell[] {
    return this.#runParsed(parseScript(text), text, shell);
  }

  run(node: Node, shells: readonly Shell[]): Shell[] {
    return this.runNested(() => merge(shells.flatMap((shell) => this.#runNode(node, shell))));
  }

  runNested<T>(work: () => T): T {
    if (++this.#depth > MAX_DEPTH) throw new GleanerError('unknown', 'the line is nested too deeply to follow');
    if (performance.now() > this.deadline) throw new GleanerError('unknown', 'the line takes too long to follow');
    const result = work();
    this.#depth--;
    return result;
  }

  /** Runs `work` as a child process, then its traps. Its state changes are discarded. */
  runIsolated(work: () => Shell[]): void {
    const outer = this.#jumps;
    this.#jumps = [];
    for (const shell of work()) for (const trap of shell.traps) this.runScript(trap, { ...shell, traps: [] });
    this.#jumps = outer;
  }

  /** Runs `node` in a subshell. */
  runInSubshell(node: Node, shell: Shell, input = shell.input): Shell[] {
    this.runIsolated(() => this.run(node, [{ ...shell, input, traps: [] }]));
    return withStatus([shell], 'either');
  }

  jump(shell: Shell): void {
    for (const caught of this.#jumps) caught.push(shell);
  }

  catchJumps(work: () => Shell[]): Shell[] {
    const caught: Shell[] = [];
    this.#jumps.push(caught);
    const shells = work();
    this.#jumps.pop();
    return merge([...shells, ...caught]);
  }

  /** Runs the substitutions in `node`, and marks the variables that it may assign as unknown. */
  substitute(node: Node, outer: Shell): Shell {
    if ('script' in node) {
      const { script, text } = node;
      if (script) this.runIsolated(() => this.#runParsed(script, text, { ...outer, traps: [] }));
      return outer;
    }
    let shell = getChildren(node).reduce((current, child) => this.substitute(child, current), outer);
    if (node.type === 'ArithmeticWord') shell = invalidateArithmeticVariables(node.value, shell);
    const assigns = node.type === 'ParameterExpansion' && node.operation?.operator.endsWith('=');
    return assigns ? assign(shell, node.parameter, [createUnknownOutput(node, shell)]) : shell;
  }

  #runParsed(script: TypedNode<'Script'>, text: string, shell: Shell): Shell[] {
    const error = script.errors?.[0];
    if (error && isTainted(deriveUnknown(text))) {
      throw new GleanerError('unknown', `the line does not parse (${error.message})`);
    }
    return this.run(script, [shell]);
  }

  #runNode(node: Node, shell: Shell): Shell[] {
    switch (node.type) {
      case 'Script':
      case 'CompoundList':
      case 'BraceGroup':
        return getChildren(node).reduce((shells, child) => this.run(child, shells), [shell]);
      case 'Statement':
        return node.background ? this.runInSubshell(node.command, shell) : this.#runNode(node.command, shell);
      case 'Subshell':
      case 'Coproc':
        return this.runInSubshell(node.body, shell);
      case 'Command':
        return runRedirected(this, node.redirects, shell, (inner) => runCommand(this, node, inner));
      case 'Redirected':
        return runRedirected(this, node.redirects, shell, (inner) => this.run(node.command, [inner]));
      case 'Function':
        return [{ ...shell, functions: new Map(shell.functions).set(node.name.value, node.body), status: 'ok' }];
      case 'Pipeline':
        return runPipeline(this, node, shell);
      case 'AndOr':
        return runAndOr(this, node, shell);
      case 'If':
        return runConditional(this, node, shell);
      case 'Case':
        return runCase(this, node, shell);
      case 'For':
      case 'Select':
        return runForLoop(this, node, shell);
      case 'While':
      case 'ArithmeticFor':
        return runConditionLoop(this, node, shell);
      default:
        return withStatus([this.substitute(node, shell)], 'either');
    }
  }
}
