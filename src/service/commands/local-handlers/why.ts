import { type Explanation, explainProcess } from '../../../reap/why.ts';
import type { CommandContext } from '../dispatcher.ts';

export async function handleWhy(
  target: { pid?: number; port?: number },
  context: CommandContext,
): Promise<Explanation[]> {
  await using handle = await context.openEngine();
  return await explainProcess(handle.engine, target);
}
