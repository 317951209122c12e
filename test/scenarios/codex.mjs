// The real Codex in tmux terminals, with a scripted model. Only for scenarios that are `offline`.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { waitUntil } from '../support/environment.mjs';
import { startScriptedModel } from '../support/scripted-model.mjs';

export const createShellCall = (command) => ({
  name: 'exec_command',
  input: { cmd: command, login: false, yield_time_ms: 250 },
});

export async function configureCodex(environment, scripts) {
  writeFileSync(
    join(environment.createDirectory('home', '.codex'), 'config.toml'),
    `model = "scripted"
model_provider = "mock"
check_for_update_on_startup = false
sandbox_mode = "danger-full-access"
approval_policy = "never"
[model_providers.mock]
name = "mock"
base_url = "${await startScriptedModel(environment, scripts)}/v1"
wire_api = "responses"
[projects."${environment.repo}"]
trust_level = "trusted"
`,
  );
}

/** Runs `commandLine` in a new terminal, and resolves once Codex accepts input there. */
export async function openCodexTerminal(environment, name, commandLine) {
  const runTmux = async (...args) =>
    (await environment.run('tmux', ['-S', join(environment.root, 'tmux'), '-f', '/dev/null', ...args])).stdout;
  const readScreen = () => runTmux('capture-pane', '-p', '-t', name);
  const waitForText = (text) =>
    waitUntil(async () => (await readScreen()).includes(text), `"${text}" in terminal ${name}`).catch(async (error) => {
      throw new Error(`${error.message}, which shows:\n${(await readScreen()).trim()}`);
    });
  await runTmux('new-session', '-d', '-s', name, '-x', '120', '-y', '60', '-c', environment.repo, commandLine);
  await waitForText('scripted default');
  return {
    waitForText,
    /** Enters `text`, and resolves once `isAccepted` holds. */
    async submit(text, isAccepted) {
      // Codex takes an Enter that closely follows typed text for part of a paste. A bracketed paste has an explicit end.
      await runTmux('set-buffer', text, ';', 'paste-buffer', '-p', '-t', name);
      await waitForText(text);
      await runTmux('send-keys', '-t', name, 'Enter');
      await waitUntil(isAccepted, `the effect of "${text}" in terminal ${name}`);
    },
  };
}
