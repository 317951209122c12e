// The table that classifies programs. The addon matches the command lines and returns only pattern indexes.

import { createScriptPattern, INTERPRETERS, type ProgramMatcher } from '../agents/adapters/program-patterns.ts';
import { AGENT_ADAPTERS } from '../agents/adapters/table.ts';
import type { ProgramCategory } from './facts.ts';

interface ProgramRule extends ProgramMatcher {
  category: ProgramCategory;
  /** The name shown in reasons and listings. */
  label: string;
}

const SCRIPT_RUNNERS = `${INTERPRETERS} perl ruby`;
const JAVASCRIPT = 'node nodejs bun deno';
const BROWSERS =
  'chrome google-chrome* chromium* chrome_crashpad* brave* msedge* microsoft-edge* opera vivaldi* firefox* ' +
  'librewolf* epiphany safari';
const OTHER_AGENTS = 'gemini grok openclaw opencode warp amp aider cursor-agent';
const DEV_SERVERS = 'webpack-dev-server|vite|next|rollup|nuxt|parcel|esbuild|nodemon|astro|remix|rspack';
const DAEMON_SUBCOMMAND = '^[^ ]+( --[^ ]+)* daemon( run| start)?( -|$)';

const PROGRAM_RULES: ProgramRule[] = [
  { category: 'shell', label: 'a shell', programs: 'sh dash bash zsh fish ksh mksh ash csh tcsh nu elvish pwsh' },
  { category: 'shell', label: 'a shell', programs: 'busybox', commandLine: '^-?([^ ]*/)?a?sh( |$)' },
  {
    category: 'init',
    label: 'an init',
    programs: 'systemd launchd init tini tini-static dumb-init docker-init catatonit s6-svscan containerd-shim*',
  },
  { category: 'javascript', label: 'a JavaScript runtime', programs: JAVASCRIPT },
  // These forward SIGTERM to their child, so they must not be signalled while the child is spared.
  { category: 'launcher', label: 'a launcher', programs: 'timeout uv uvx tini dumb-init' },
  {
    category: 'launcher',
    label: 'a launcher',
    programs: JAVASCRIPT,
    commandLine: createScriptPattern('npm|npx|pnpm|yarn|tsx'),
  },

  {
    category: 'gleaner-daemon',
    label: 'a Gleaner daemon',
    programs: JAVASCRIPT,
    commandLine: '^gleaner-daemon|[ /](gleaner|gleaner/dist/cli\\.mjs) daemon$',
  },
  {
    category: 'wrapper',
    label: '`gleaner run`',
    programs: JAVASCRIPT,
    commandLine: '[ /](gleaner|dist/cli\\.mjs|scripts/start\\.mjs) (slot )?run ',
  },
  { category: 'herdr', label: 'Herdr', programs: 'herdr' },
  {
    category: 'multiplexer',
    label: 'a terminal multiplexer',
    programs: 'herdr tmux tmux: screen zellij dtach abduco shpool',
  },
  { category: 'multiplexer', label: 'a terminal multiplexer', commandLine: '^([^ ]*/)?tmux:?( |$)' },

  { category: 'service', label: 'a key agent', programs: 'ssh-agent gpg-agent dirmngr keyboxd scdaemon' },
  {
    category: 'service',
    label: 'an ssh control master',
    programs: 'ssh',
    commandLine: '\\[mux\\]| -[46AaCfgKkNnqTtvXxY]*M|Control(Master|Persist)',
  },
  {
    category: 'service',
    label: 'a session bus or keyring',
    programs: 'dbus-daemon dbus-broker* dbus-launch gnome-keyring-d* kwalletd keepassxc',
  },
  { category: 'service', label: "1Password's daemon", programs: 'op', commandLine: DAEMON_SUBCOMMAND },
  {
    category: 'service',
    label: 'a desktop service',
    programs: 'pulseaudio dconf-service gvfsd* at-spi-bus-launcher at-spi2-registryd xdg-desktop-portal*',
  },
  // The clipboard's content is lost when its holder exits.
  { category: 'service', label: 'a clipboard holder', programs: 'wl-copy xclip xsel' },
  // Killing one loses cached writes and leaves a mount point that fails with ENOTCONN.
  { category: 'service', label: 'a FUSE mount', programs: 'sshfs s3fs gocryptfs encfs bindfs fuse-overlayfs' },
  { category: 'service', label: 'a FUSE mount', programs: 'rclone', commandLine: '^[^ ]+( -[^ ]+)* mount ' },
  { category: 'service', label: 'a per-user daemon', programs: 'pueued' },
  { category: 'service', label: 'a per-user daemon', programs: 'atuin mutagen', commandLine: DAEMON_SUBCOMMAND },
  {
    category: 'service',
    label: "pm2's daemon",
    programs: JAVASCRIPT,
    commandLine: '^PM2 v[^ ]+: God Daemon|^[^ ]+ (-[^ ]* )*[^ ]*/pm2/lib/Daemon\\.js$',
  },
  {
    category: 'service',
    label: "git's credential cache",
    programs: 'git git-credential*',
    commandLine: '^[^ ]*git[ -]credential-cache--daemon ',
  },
  // These detach from whichever command triggered them, and work on the repository that all worktrees share.
  {
    category: 'service',
    label: "git's background maintenance",
    programs: 'git',
    commandLine: '^[^ ]+( -[cC] [^ ]+| --[^ ]+)* (gc|maintenance run)( -[^ ]+)* --(auto|detach)( |$)',
  },
  { category: 'service', label: 'a build daemon', programs: 'sccache watchman adb bazel buck2 bloop' },
  {
    category: 'service',
    label: 'a build daemon',
    programs: 'java',
    commandLine:
      'GradleDaemon|KotlinCompileDaemon|^(bazel|blaze)\\(|A-server\\.jar|mvnd\\.daemon|' +
      ' mill\\.daemon\\.MillDaemonMain( |$)|sbt-launch.* --detach-stdio( |$)',
  },
  {
    category: 'service',
    label: 'a build daemon',
    programs: JAVASCRIPT,
    commandLine: 'nx/(dist/)?src/daemon/server/start|^(eslint_d|prettierd)( |$)',
  },
  { category: 'service', label: 'a build daemon', programs: 'turbo', commandLine: DAEMON_SUBCOMMAND },
  { category: 'service', label: 'a build daemon', programs: 'ruby', commandLine: '^spring (server|app) +\\| ' },
  {
    category: 'service',
    label: 'a build daemon',
    programs: 'python',
    commandLine: '^[^ ]+ ([^ ]*/dmypy|-m mypy\\.dmypy)( --status-file[ =][^ ]+)? (start|restart|run|daemon)( |$)',
  },
  {
    category: 'service',
    label: 'a build daemon',
    programs: 'dotnet vbcscompiler',
    commandLine: 'VBCSCompiler(\\.dll)? -pipename:|MSBuild\\.dll .*/nodemode:1 /nodeReuse:true',
  },
  {
    category: 'service',
    label: 'a container or VM engine',
    programs:
      'dockerd containerd containerd-shim* rootlesskit buildkitd podman conmon slirp4netns pasta gvproxy ' +
      'qemu-system* qemu-kvm limactl colima vfkit krunkit firecracker vboxheadless vboxsvc com.docker.*',
  },
  { category: 'service', label: "TaskYou's daemon", programs: 'ty taskyou', commandLine: '^[^ ]+ daemon( |$)' },
  ...AGENT_ADAPTERS.flatMap(({ sharedServices = [] }) =>
    sharedServices.map((matcher): ProgramRule => ({ category: 'service', ...matcher })),
  ),
  { category: 'fsmonitor', label: "git's fsmonitor", programs: 'git git-fsmonitor*', commandLine: 'fsmonitor--daemon' },

  {
    category: 'editor',
    label: 'an editor',
    programs:
      'vi vim vim.* gvim nvim neovide emacs* nano micro hx helix kak code code-insiders code-oss code-server codium ' +
      'cursor windsurf zed zed-editor sublime_text gedit kate idea pycharm webstorm goland clion rustrover',
  },
  { category: 'editor', label: 'an editor', path: /\/\.(vscode|cursor|windsurf)-server(-insiders)?\// },
  { category: 'editor', label: 'an editor', programs: 'java', commandLine: 'com\\.intellij\\.idea\\.Main' },
  {
    category: 'terminal',
    label: 'a terminal',
    programs: 'xterm urxvt foot kitty alacritty wezterm* ghostty konsole gnome-terminal* xfce4-terminal tilix ptyxis*',
  },
  {
    category: 'app',
    label: 'a desktop app',
    path: /\/Applications\/([^/]+\/)?[^/]+\.app\/Contents\/(MacOS|Frameworks)\//,
  },
  {
    category: 'app',
    label: 'a desktop app',
    programs: 'slack discord spotify obsidian signal-desktop thunderbird* nautilus dolphin evince okular soffice*',
  },
  { category: 'browser', label: 'a browser', programs: `${BROWSERS} headless_shell chrome-headless*` },
  { category: 'automated', label: 'a headless browser', programs: 'headless_shell chrome-headless*' },
  // A browser's helpers count too: they are spared, or not, with the browser above them.
  {
    category: 'automated',
    label: 'a headless browser',
    commandLine: ' --?(headless|remote-debugging-p|enable-automation|marionette|juggler|contentproc)| --type=[a-z]',
  },

  ...AGENT_ADAPTERS.flatMap(({ name, programs }) =>
    programs.map((matcher): ProgramRule => ({ category: 'agent', label: name, ...matcher })),
  ),
  { category: 'agent', label: 'an agent', programs: OTHER_AGENTS },
  {
    category: 'agent',
    label: 'an agent',
    programs: INTERPRETERS,
    commandLine: createScriptPattern(OTHER_AGENTS.replaceAll(' ', '|')),
  },
  { category: 'agent', label: 'an agent', programs: 'ty taskyou', commandLine: ' mcp-server' },
  { category: 'mcp-server', label: 'an MCP server', commandLine: '(^|[ /_@-])mcp([ /_@.-]|$)|modelcontextprotocol' },
  {
    category: 'dev-server',
    label: 'a dev server',
    commandLine:
      `^next-server|^(([^ ]*/)?(${INTERPRETERS.replaceAll(' ', '|')}) .*|[^ ]*)` +
      `node_modules/(\\.bin/(${DEV_SERVERS})( |$)|(${DEV_SERVERS})/(dist/)?bin/)`,
  },
  // Substrings, as in Sutando's own sweep. They are too broad to name a process, or to spare it from its owner's reap.
  {
    category: 'sutando-service',
    label: 'a Sutando service',
    commandLine:
      'sutando-(core|worker|tmux|relay|station)|(run-bridge|watch-tasks-stream|task-notifier)\\.sh|' +
      'remote_gateway_bridge|-bridge\\.py|voice-agent|core_heartbeat',
  },
];

/** Categories that are too generic to supply a process's label. */
const UNLABELLED_CATEGORIES: ProgramCategory[] = ['shell', 'javascript', 'launcher', 'automated', 'sutando-service'];

/** Matches `names` in the command line, for scripts and symlinks, whose executable has a different name. */
const createInvocationPattern = (names: string): string =>
  `^(([^ ]*/)?(${SCRIPT_RUNNERS.replaceAll(' ', '|')})[0-9.]* )?([^ ]*/)?(${names})( |$)`;

const SERVICE_NAMES = PROGRAM_RULES.filter(
  ({ category, commandLine }) => ['service', 'multiplexer'].includes(category) && !commandLine,
)
  .flatMap(({ programs = '' }) => programs.replaceAll('.', '\\.').replaceAll('*', '[^ /]*').split(' '))
  .join('|');
const SERVICE_INVOCATION_RULE: ProgramRule = {
  category: 'service',
  label: 'a shared service',
  commandLine: createInvocationPattern(SERVICE_NAMES),
};

/** The command line patterns of `category`. Matching only these is much cheaper than classifying every process. */
export const listPatterns = (category: ProgramCategory): string[] =>
  PROGRAM_RULES.flatMap((rule) => (rule.category === category && rule.commandLine) || []);

/** The config's `protect`. */
export interface ProtectedPrograms {
  programs: readonly string[];
  patterns: readonly string[];
}

export interface Classification {
  categories: readonly ProgramCategory[];
  /** The label of the first matching rule outside UNLABELLED_CATEGORIES. */
  label?: string;
}

const escapePattern = (text: string): string => text.replace(/[.[\]()*+?{}|^$\\]/g, '\\$&');

/** Strips Nix's `.NAME-wrapped`, version suffixes and `.exe` (Claude Code is `claude.exe` on macOS too). */
const normalizeProgramName = (program: string): string =>
  program
    .toLowerCase()
    .replace(/^\.(.+)-wrapped$/, '$1')
    .replace(/(\.exe|[-.]?\d[\d.]*[a-z]?| .*)$/, '');

export class Classifier {
  /** The patterns for the addon's matcher. The `matches` argument of `classify` indexes this array. */
  readonly patterns: string[];
  readonly #rules: { rule: ProgramRule; names?: RegExp; pattern: number }[];
  readonly #cache = new Map<string, Classification>();

  constructor({ programs, patterns }: ProtectedPrograms) {
    const names = programs.map(escapePattern).join('|');
    const label = "named in the config's `protect`";
    const configuredRules: ProgramRule[] = [
      ...(names ? [{ path: new RegExp(`(^|/)(${names})$`) }] : []),
      ...(names
        ? [
            { programs: SCRIPT_RUNNERS, commandLine: createScriptPattern(names) },
            { commandLine: createInvocationPattern(names) },
          ]
        : []),
      ...patterns.map((commandLine) => ({ commandLine })),
    ].map((rule) => ({ ...rule, category: 'configured', label }));
    const rules = [...PROGRAM_RULES, SERVICE_INVOCATION_RULE, ...configuredRules];
    this.patterns = [...new Set(rules.flatMap((rule) => rule.commandLine ?? []))];
    this.#rules = rules.map((rule) => ({
      rule,
      names: rule.programs
        ? new RegExp(`^(${rule.programs.replaceAll('.', '\\.').replaceAll('*', '.*').replaceAll(' ', '|')})$`)
        : undefined,
      pattern: rule.commandLine ? this.patterns.indexOf(rule.commandLine) : -1,
    }));
  }

  /** `path` is empty where only the program's name is known. */
  classify(program: string, path: string, matches: readonly number[]): Classification {
    const key = `${matches}\0${path || program}`;
    let classification = this.#cache.get(key);
    if (!classification) {
      const base = normalizeProgramName(program);
      const rules = this.#rules
        .filter(({ names }) => !names || names.test(base) || names.test(program))
        .filter(
          ({ rule, pattern }) =>
            (pattern < 0 || matches.includes(pattern)) && rule.path?.test(path || program) !== false,
        )
        .map(({ rule }) => rule);
      const labelledRule = rules.find(({ category }) => !UNLABELLED_CATEGORIES.includes(category));
      classification = { categories: rules.map(({ category }) => category), label: labelledRule?.label };
      if (this.#cache.size > 1000) this.#cache.clear();
      this.#cache.set(key, classification);
    }
    return classification;
  }
}
