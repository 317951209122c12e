// Static word expansion. Command substitutions and globs expand to unknown text.
import { GleanerError } from '../../../common/errors.ts';
import { assign, deriveUnknown, getValues, isKnown, type Shell, UNKNOWN } from './state.ts';
import { getNodeText, type Node, type TypedNode } from './syntax.ts';

// Sentinels inside a partly expanded word. Both are Unicode noncharacters.
const FIELD_SEPARATOR = '\ufdd2';
/** Keeps a field that is empty, as quotes do. */
const KEEP_EMPTY_FIELD = '\ufdd3';
const MAX_WORD_LENGTH = 1 << 20;
const MAX_BRACE_WORDS = 64;
const TILDES = new Map(Object.entries({ '': 'HOME', '+': 'PWD', '-': 'OLDPWD' }));

export const listVariableNames = (text: string): string[] => [...new Set(text.match(/[A-Za-z_]\w*|[@*\d]/g))];

/** A placeholder for the output of `node`. */
export function createUnknownOutput(node: Node, shell: Shell): string {
  const text = getNodeText(node);
  const values = listVariableNames(text).flatMap((name) => getValues(shell, /^[*\d]/.test(name) ? '@' : name));
  return deriveUnknown([text, shell.input, ...values].join(' '));
}

function getElement(values: readonly string[], index: number): string[] | undefined {
  // An unknown element may be any number of words, which shifts the later indexes.
  return values.slice(0, index).every(isKnown) ? [values[index] ?? ''] : undefined;
}

function getParameterValues(shell: Shell, name: string, index = '0'): readonly string[] | undefined {
  if (name === '@' || name === '*') return getValues(shell, '@');
  if (/^[1-9]\d*$/.test(name)) return getElement(getValues(shell, '@'), Number(name) - 1);
  if (index === '@' || index === '*') return getValues(shell, name);
  return /^\d+$/.test(index) ? getElement(getValues(shell, name), Number(index)) : undefined;
}

function expandParameter(part: TypedNode<'SimpleExpansion' | 'ParameterExpansion'>, shell: Shell) {
  if (part.type === 'SimpleExpansion') return getParameterValues(shell, part.text.slice(1));
  const values = part.prefix ? undefined : getParameterValues(shell, part.parameter, part.index?.text);
  if (!part.operation) return values;
  const isSet = values?.length && values.every((value) => value !== '' && isKnown(value));
  return isSet && part.operation.type === 'Default' && !part.operation.operator.includes('+') ? values : undefined;
}

function splitFields(values: readonly string[], shell: Shell): string {
  if (shell.variables.has('IFS')) return deriveUnknown(values.join(' '));
  return values
    .join(' ')
    .replace(/[ \t\n]+/g, FIELD_SEPARATOR)
    .replace(/[*?[]/g, UNKNOWN);
}

/** `literal`: in an assignment or a here-document, where nothing is split or matched against files. */
type Context = 'word' | 'quoted' | 'literal';

/** One text for each alternative of a brace list. */
function expandPart(part: Node, shell: Shell, context: Context): string[] {
  switch (part.type) {
    case 'Literal':
      return [part.value];
    case 'SingleQuoted':
    case 'AnsiCQuoted':
      return [KEEP_EMPTY_FIELD + part.value];
    case 'DoubleQuoted':
    case 'LocaleString':
      return part.parts.length === 0
        ? [KEEP_EMPTY_FIELD]
        : expandParts(part.parts, shell, context === 'word' ? 'quoted' : context);
    case 'SimpleExpansion':
    case 'ParameterExpansion': {
      const values = expandParameter(part, shell) ?? [createUnknownOutput(part, shell)];
      if (context === 'word') return [splitFields(values, shell)];
      const separator = context === 'quoted' && part.text.includes('@') ? FIELD_SEPARATOR : ' ';
      return [values.map((value) => KEEP_EMPTY_FIELD + value).join(separator)];
    }
    case 'Glob':
      return [context === 'literal' ? part.text : UNKNOWN];
    case 'BraceExpansion': {
      if (context === 'literal' && !part.parts) return [part.text];
      const list = /^\{([\w./-]*(?:,[\w./-]*)+)\}$/.exec(part.text)?.[1];
      return list?.split(',') ?? [createUnknownOutput(part, shell)];
    }
    default:
      return [createUnknownOutput(part, shell)];
  }
}

function expandParts(parts: readonly Node[], shell: Shell, context: Context): string[] {
  let texts = [''];
  for (const part of parts) {
    const tails = expandPart(part, shell, context);
    texts = texts.flatMap((head) => tails.map((tail) => head + tail));
    if (texts.length > MAX_BRACE_WORDS) texts = [deriveUnknown(texts.join(' '))];
    if (texts.some((text) => text.length > MAX_WORD_LENGTH)) {
      throw new GleanerError('unknown', 'a word of the line expands to more than 1 MiB');
    }
  }
  return texts;
}

function expand(word: TypedNode<'Word'>, shell: Shell, context: Context): string[] {
  const texts = word.parts ? expandParts(word.parts, shell, context) : [word.value];
  const [tilde, name = '', user = ''] = /^(\w+=)?~([\w.+-]*)(?=\/|$)/.exec(word.text) ?? [];
  if (tilde === undefined) return texts;
  const variable = TILDES.get(user);
  const directory = variable ? (getValues(shell, variable)[0] ?? UNKNOWN) : UNKNOWN;
  return texts.map((text) => name + directory + text.slice(tilde.length));
}

/** The arguments that these words become. */
export const expandWords = (words: readonly TypedNode<'Word'>[], shell: Shell): string[] =>
  words
    .flatMap((word) => expand(word, shell, 'word'))
    .flatMap((text) => text.split(FIELD_SEPARATOR))
    .filter((field) => field !== '')
    .map((field) => field.replaceAll(KEEP_EMPTY_FIELD, ''));

/** Expands an assigned value, a here-string or a here-document to one string. */
export function expandText(node: TypedNode<'Word' | 'HereDocBody'>, shell: Shell): string {
  if (node.type === 'Word') return expand(node, shell, 'literal').join(' ').replaceAll(KEEP_EMPTY_FIELD, '');
  return node.parts ? expandParts(node.parts, shell, 'literal').join(' ').replaceAll(KEEP_EMPTY_FIELD, '') : node.text;
}

/** `from` is the shell whose variables the value refers to. */
export function applyAssignment(node: TypedNode<'Assignment'>, shell: Shell, exports = false, from = shell): Shell {
  const { name, value, append } = node;
  const old = append ? getValues(shell, name) : [];
  if (node.index) return assign(shell, name, [createUnknownOutput(node, from)], exports);
  if (value.type === 'ArrayValue') return assign(shell, name, [...old, ...expandWords(value.elements, from)]);
  return assign(shell, name, [(old[0] ?? '') + expandText(value, from), ...old.slice(1)], exports);
}
