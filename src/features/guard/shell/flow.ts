// Lists, pipelines, conditionals and loops. A branch is skipped only if it is unreachable.
import { createUnknownOutput, expandText, expandWords } from './expand.ts';
import {
  assign,
  filterByStatus,
  getValues,
  isKnown,
  isSameState,
  merge,
  type Shell,
  widenState,
  withStatus,
} from './state.ts';
import { getChildren, type TypedNode } from './syntax.ts';
import type { Walk } from './walk.ts';

/** After this many iterations, values that still change are widened to unknown. */
const EXACT_ITERATIONS = 3;

export function runRedirected(
  walk: Walk,
  redirects: TypedNode<'Redirected'>['redirects'],
  outer: Shell,
  run: (shell: Shell) => Shell[],
): Shell[] {
  let shell = outer;
  for (const redirect of redirects) {
    shell = walk.substitute(redirect, shell);
    const source = redirect.type === 'HereDoc' ? redirect.body : redirect.target;
    if (!source || !redirect.operator.startsWith('<')) continue;
    const input = redirect.type === 'Redirect' ? createUnknownOutput(source, shell) : expandText(source, shell);
    shell = { ...shell, input };
  }
  return run(shell).map((current) => ({ ...current, input: outer.input }));
}

export function runPipeline(walk: Walk, { commands, prefixes }: TypedNode<'Pipeline'>, shell: Shell): Shell[] {
  const [only] = commands;
  if (only && commands.length === 1) {
    const shells = walk.run(only, [shell]);
    return prefixes.some((prefix) => prefix.type === 'Negation') ? withStatus(shells, 'either') : shells;
  }
  let { input } = shell;
  for (const command of commands) {
    walk.runInSubshell(command, shell, input);
    input = createUnknownOutput(command, { ...shell, input });
  }
  return withStatus([shell], 'either');
}

export function runAndOr(walk: Walk, { commands, operators }: TypedNode<'AndOr'>, shell: Shell): Shell[] {
  let shells = withStatus([shell], 'ok');
  for (const [index, command] of commands.entries()) {
    const [runs, skips] = operators[index - 1] === '||' ? (['failed', 'ok'] as const) : (['ok', 'failed'] as const);
    shells = merge([...walk.run(command, filterByStatus(shells, runs)), ...filterByStatus(shells, skips)]);
  }
  return shells;
}

export function runConditional(walk: Walk, node: TypedNode<'If'>, shell: Shell): Shell[] {
  const ends: Shell[] = [];
  let untaken = [shell];
  for (const branch of [node, ...node.elif]) {
    const tested = walk.run(branch.clause, untaken);
    ends.push(...walk.run(branch.then, filterByStatus(tested, 'ok')));
    untaken = filterByStatus(tested, 'failed');
  }
  return [...ends, ...(node.else ? walk.run(node.else, untaken) : withStatus(untaken, 'ok'))];
}

export function runCase(walk: Walk, { word, items }: TypedNode<'Case'>, outer: Shell): Shell[] {
  const patterns = items.flatMap((item) => item.pattern);
  const shell = [word, ...patterns].reduce((current, part) => walk.substitute(part, current), outer);
  const ends = [shell];
  let entering = [shell];
  for (const item of items) {
    const exitStates = walk.run(item.body, entering);
    ends.push(...exitStates);
    if (item.terminator !== ';;') entering = merge([...entering, ...exitStates]);
  }
  return withStatus(ends, 'either');
}

/** The states reachable after any number of iterations. */
function runToFixedPoint(walk: Walk, start: Shell[], runIteration: (shells: Shell[]) => Shell[]): Shell[] {
  let reachable = start;
  for (let count = 1; ; count++) {
    const before = reachable;
    reachable = merge([...before, ...walk.catchJumps(() => runIteration(before))]);
    if (count > EXACT_ITERATIONS) reachable = [reachable.reduce(widenState)];
    if (reachable.every((shell) => before.some((previous) => isSameState(shell, previous))))
      return withStatus(reachable, 'either');
  }
}

/** A `while` or arithmetic `for` loop. It may exit after any child of `node`. */
export function runConditionLoop(walk: Walk, node: TypedNode<'While' | 'ArithmeticFor'>, shell: Shell): Shell[] {
  return runToFixedPoint(walk, [shell], (start) => {
    let shells = start;
    return getChildren(node).flatMap((part) => {
      shells = walk.run(part, shells);
      return shells;
    });
  });
}

export function runForLoop(walk: Walk, node: TypedNode<'For' | 'Select'>, outer: Shell): Shell[] {
  const shell = (node.wordlist ?? []).reduce((current, word) => walk.substitute(word, current), outer);
  const values = node.wordlist ? expandWords(node.wordlist, shell) : getValues(shell, '@');
  const ends = walk.catchJumps(() => {
    let shells = [shell];
    for (const value of values) {
      const runIteration = (current: Shell[]) =>
        walk.run(
          node.body,
          current.map((state) => assign(state, node.name.value, [value])),
        );
      const runsOnce = isKnown(value) && node.type === 'For';
      shells = runsOnce ? walk.catchJumps(() => runIteration(shells)) : runToFixedPoint(walk, shells, runIteration);
    }
    return shells;
  });
  return withStatus(ends, 'either');
}
