import { parseArgs } from 'node:util';

export interface Options {
  /** In order. An option that takes a value is listed under its long name, if it has one. */
  options: { name: string; value: string | undefined }[];
  /** From the first operand on. */
  operands: string[];
}

/** Parses the options before the first operand. `valueOptions` lists those with a value: `n C:chdir git-dir`. */
export function parseLeadingOptions(args: readonly string[], valueOptions = ''): Options {
  const known = valueOptions.split(' ').map((entry) => {
    const [short = '', long = short] = entry.split(':');
    return [long, { type: 'string', ...(short.length === 1 && { short }) }] as const;
  });
  const { tokens } = parseArgs({ args: [...args], options: Object.fromEntries(known), strict: false, tokens: true });
  const options: Options['options'] = [];
  for (const token of tokens) {
    if (token.kind === 'positional') return { options, operands: args.slice(token.index) };
    if (token.kind === 'option') options.push({ name: token.name, value: token.value });
  }
  return { options, operands: [] };
}

export const hasOption = ({ options }: Options, ...names: string[]): boolean =>
  options.some(({ name }) => names.includes(name));

export const getOptionValue = ({ options }: Options, name: string): string | undefined =>
  options.findLast((option) => option.name === name)?.value;
