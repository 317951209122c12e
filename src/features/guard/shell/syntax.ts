// The only importer of the parser, whose interface changes often.
import { forEachChild, parse, type SyntaxNode } from 'unbash';

export type Node = SyntaxNode;
export type TypedNode<Type extends Node['type']> = Extract<Node, { type: Type }>;

/** A tree even for bad input; each script in it, nested ones too, carries its own `errors`. */
export const parseScript = (text: string): TypedNode<'Script'> => parse(text);

export function getChildren(node: Node): Node[] {
  const children: Node[] = [];
  forEachChild(node, (child) => children.push(child));
  return children;
}

/** The words of a node as they were written, without the operators between them. */
export function getNodeText(node: Node): string {
  if ('text' in node) return node.text;
  if (node.type === 'ArithmeticWord') return node.value;
  return getChildren(node).map(getNodeText).join(' ');
}
