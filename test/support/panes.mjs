// Helpers for the panes of a fake Herdr.

import { waitUntil } from './environment.mjs';
import { getFixtureBinary } from './fixtures.mjs';

let tagCount = 0;

/** Types a line that starts one background command, and resolves with its pid. */
export async function startInPane(pane, command) {
  const tag = `job${++tagCount}`;
  pane.type(`${command} </dev/null >/dev/null 2>&1 & echo ${tag}=$!.`);
  return Number((await waitUntil(() => new RegExp(`${tag}=(\\d+)\\.`).exec(pane.output.stdout), command))[1]);
}

/** Starts an orphan in a new session, so that it survives the close of `pane`. `env` holds arguments for env(1). */
export async function leakFromPane(pane, env = '') {
  const tag = `leak${++tagCount}`;
  const options = "{ detached: true, stdio: 'ignore' }";
  const script = `const { pid } = child_process.spawn('sleep', ['300'], ${options}); console.log('${tag}=' + pid + '.'); process.exit()`;
  pane.type(`env ${env} '${process.execPath}' -e "${script}"; echo ${tag}=done`);
  await waitUntil(
    () => /leak\d+=done\r?\n/.test(pane.output.stdout.split(new RegExp(`${tag}=\\d`))[1] ?? ''),
    'a leak',
  );
  return Number(new RegExp(`${tag}=(\\d+)`).exec(pane.output.stdout)[1]);
}

/** Resolves with `pane` once the daemon has requested its process info and then processed a snapshot. */
export async function waitForPaneTracked(herdr, pane) {
  await waitUntil(
    () => herdr.requests('pane.process_info').some(({ params }) => params.pane_id === pane.id),
    'the pane',
  );
  await waitForSnapshot(herdr);
  return pane;
}

/** Resolves once the daemon has processed a snapshot that it requested after this call. */
export async function waitForSnapshot(herdr) {
  for (const _ of ['the snapshot', 'the next request, which follows its processing']) {
    const before = herdr.requests('session.snapshot').length;
    herdr.emit('tab_closed', { tab_id: 'w0:t1', workspace_id: 'w0' });
    await waitUntil(() => herdr.requests('session.snapshot').length > before, 'a snapshot');
  }
}

/** A pane with an interactive shell on a real terminal. `variables` are `KEY=value`, for the shell alone. */
export async function openTerminalPane(environment, herdr, workspace, variables = []) {
  const args = ['env', ...variables, 'bash', '--norc', '--noediting', '-i'];
  const host = environment.spawn(getFixtureBinary('terminal'), args, { cwd: workspace?.checkout ?? environment.root });
  const shellPid = Number((await waitUntil(() => /^(\d+)\n/.exec(host.output.stdout), 'the shell'))[1]);
  const pane = herdr.openPane(workspace, { shellPid });
  return Object.assign(pane, { host, output: host.output, type: (line) => host.stdin.write(`${line}\n`) });
}
