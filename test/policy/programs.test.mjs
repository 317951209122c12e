// Checks the program table against real command lines. The addon does the matching.
import { copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { DEFAULT_SETTINGS } from '../../src/owners/settings.ts';
import { scanAndPlan } from '../../src/reap/collect-facts.ts';
import { Engine } from '../../src/reap/engine.ts';
import { createProcessSelector } from '../../src/reap/selectors.ts';
import { ProcessSnapshot } from '../../src/reap/snapshot.ts';
import { getFixtureBinary } from '../support/fixtures.mjs';
import { test } from '../support/test.mjs';

/** The executable's name, then the command line. */
const SPARED = [
  'tmux|tmux new-session -d',
  'screen-4.9.0|SCREEN -dm',
  'zellij|zellij --server /run/x',
  'gpg-agent|gpg-agent --daemon',
  'ssh|ssh: /home/a/.ssh/cm-x [mux]',
  'ssh|ssh -fNM host',
  'dbus-daemon|dbus-daemon --session --fork',
  'java|java -cp g.jar org.gradle.launcher.daemon.bootstrap.GradleDaemon 8.5',
  'java|java org.jetbrains.kotlin.daemon.KotlinCompileDaemon',
  'java|bazel(repo) -jar A-server.jar',
  'node|node /r/node_modules/nx/src/daemon/server/start.js',
  'sccache|sccache',
  'watchman|watchman --foreground',
  'adb|adb -L tcp:5037 fork-server server',
  'qemu-system-x86_64|qemu-system-x86_64 -m 4G',
  'podman|podman system service',
  'git|git fsmonitor--daemon run --detach',
  'vim.basic|vim notes',
  'emacs-29.1|emacs --daemon',
  'code|code .',
  '.kitty-wrapped|kitty',
  'firefox|firefox https://example.com',
  'chrome|chrome --profile-directory=Default',
  'sccache-dist|/usr/local/bin/sccache --start-server',
  'dash|/bin/sh /usr/local/bin/watchman',
  'python3.12|python3 /opt/bin/bazel',
  'busybox|/usr/local/bin/tmux new-session -d',
  'codex|/h/.codex/bin/codex app-server --listen unix:// --analytics-default-enabled --managed-daemon',
  'codex|/h/.codex/bin/codex app-server --listen unix://',
  'codex|/h/.codex/bin/codex app-server daemon pid-update-loop',
  'node|PM2 v7.1.4: God Daemon (/h/.pm2)',
  'node|node /usr/lib/node_modules/pm2/lib/Daemon.js',
  'git|/usr/lib/git-core/git credential-cache--daemon /h/.cache/git/credential/socket',
  'git-credential-cache--daemon|git-credential-cache--daemon /h/socket',
  'git|git -C repo gc --auto',
  'git|/usr/lib/git-core/git gc --auto --quiet',
  'git|/usr/lib/git-core/git maintenance run --auto --quiet --detach',
  'node|eslint_d - /r',
  'node|prettierd',
  'turbo|/r/node_modules/turbo-linux-64/bin/turbo --skip-infer daemon',
  'python3.12|/r/.venv/bin/python /r/.venv/bin/dmypy run -- src',
  'python3.12|python -m mypy.dmypy --status-file .dmypy.json start',
  'java|java -cp mill.jar mill.daemon.MillDaemonMain /r/out/mill-daemon',
  'java|java -jar /opt/sbt-launch.jar --detach-stdio',
  'dotnet|dotnet exec /sdk/Roslyn/bincore/VBCSCompiler.dll -pipename:abc',
  'VBCSCompiler|/sdk/Roslyn/bincore/VBCSCompiler -pipename:abc',
  'dotnet|dotnet /sdk/MSBuild.dll /nologo /nodemode:1 /nodeReuse:true /low:false',
  'ruby3.3|spring server | blog | started 3 secs ago',
  'ruby3.3|spring app    | blog | started 3 secs ago | test mode',
  'op|op daemon --background',
  'mutagen|/usr/bin/mutagen daemon run',
  'atuin|atuin daemon',
  'pueued|pueued',
  'wl-copy|wl-copy',
  'xclip|xclip -selection clipboard',
  'pulseaudio|pulseaudio --start',
  'gvfsd-fuse|/usr/libexec/gvfsd-fuse /run/user/1000/gvfs -f',
  'sshfs|sshfs host: mnt',
  'rclone|rclone mount remote: mnt --daemon',
];

const ORDINARY = [
  'ssh|ssh host make test',
  'java|java -jar app.jar',
  'node|node server.js --name tmux',
  'node|node node_modules/.bin/vite',
  'node|npx @modelcontextprotocol/server-filesystem',
  'git|git log',
  'chrome|chrome --headless=new',
  'chrome|chrome --remote-debugging-pipe',
  'firefox|firefox -marionette',
  'headless_shell|headless_shell',
  'python3.12|python -m pytest tests/test_vim.py',
  'vitest|vitest',
  'dash|sh -c tmux new -d; make',
  'tail|tail /var/log/watchman',
  'node|node screen.js',
  'screenshot|screenshot',
  'codegen|codegen',
  'codex|codex app-server',
  'codex|codex app-server --listen stdio://',
  'codex|codex app-server --listen unix:///tmp/private.sock',
  'codex|codex exec explain app-server daemon pid-update-loop',
  'codex|codex exec explain codex app-server --listen unix://',
  'node|node /usr/bin/pm2 logs',
  'node|node app.js PM2 v7.1.4: God Daemon',
  'tail|tail -f /usr/lib/node_modules/pm2/lib/Daemon.js',
  'git|git gc --aggressive',
  'git|git log --grep gc --auto',
  'git|git grep credential-cache--daemon .',
  'git|git daemon --export-all',
  'node|node test.js eslint_d prettierd',
  'turbo|turbo run dev --filter daemon',
  'turbo|turbo daemon logs',
  'python3.12|python -m pytest tests/dmypy run',
  'java|java -jar /opt/sbt-launch.jar test',
  'dotnet|dotnet /sdk/MSBuild.dll /nologo /nodemode:1 /nodeReuse:false',
  'dotnet|dotnet watch run',
  'ruby3.3|ruby bin/spring server',
  'op|op run -- node daemon',
  'rclone|rclone serve http mount',
  'dash|sh -c make | xclip',
  'ollama|ollama serve',
  'node|node voice-agent.js',
];

test('shared services are spared, and programs with similar command lines are not', async ({ environment }) => {
  const lines = new Map(
    [...SPARED, ...ORDINARY].map((line, index) => {
      const [, name, commandLine] = /^(.*?)\|(.*)$/.exec(line);
      const program = join(environment.createDirectory(String(index)), name);
      const [argv0, ...args] = commandLine.split(' ');
      copyFileSync(getFixtureBinary('agent'), program);
      return [environment.spawn(program, args, { argv0 }).pid, line];
    }),
  );
  const engine = new Engine({ settings: DEFAULT_SETTINGS, stateDirs: [] });
  environment.onClose(() => engine.close());
  const { decisions } = await scanAndPlan(
    engine,
    createProcessSelector(await new ProcessSnapshot(engine).loadPids(lines.keys())),
  );
  const listByRule = (rule) => decisions.filter((decision) => decision.rule === rule).map(({ pid }) => lines.get(pid));
  expect(listByRule('shared-service')).toEqual(SPARED);
  expect(listByRule('named')).toEqual(ORDINARY);
});
