// A model server on loopback that replays scripted tool calls. Each wire format is one entry of WIRE_FORMATS.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

/** OpenAI's Responses API. */
const responses = {
  path: /\/responses$/,
  parseRequest: ({ input = [], tools = [] }) => ({
    hasTools: tools.length > 0,
    prompt: JSON.stringify(input.findLast(({ role }) => role === 'user')?.content ?? ''),
    resultCount: input
      .slice(input.findLastIndex(({ role }) => role === 'user'))
      .filter(({ type }) => type === 'function_call_output').length,
  }),
  createEvents(toolCall, id) {
    const item = toolCall
      ? { type: 'function_call', call_id: id, name: toolCall.name, arguments: JSON.stringify(toolCall.input) }
      : { type: 'message', id, role: 'assistant', content: [{ type: 'output_text', text: FINAL_TEXT }] };
    return [
      { type: 'response.created', response: { id } },
      { type: 'response.output_item.done', item },
      { type: 'response.completed', response: { id } },
    ];
  },
};

const WIRE_FORMATS = [responses];

/** The reply after a script's last tool call, and to requests without tools, such as those for a title. */
export const FINAL_TEXT = 'script finished';

/**
 * `scripts` maps a substring of the latest prompt to its tool calls, each `{ name, input }`.
 * Resolves with the server's origin. The server closes with `environment`.
 */
export async function startScriptedModel(environment, scripts) {
  let replyCount = 0;
  const server = createServer(async (request, response) => {
    const format = WIRE_FORMATS.find(({ path }) => path.test(request.url.split('?')[0]));
    const body = format && (await json(request).catch(() => undefined));
    if (!body) return response.writeHead(404).end();
    const { hasTools, prompt, resultCount } = format.parseRequest(body);
    const script = hasTools ? Object.entries(scripts).find(([key]) => prompt.includes(key))?.[1] : undefined;
    response.writeHead(200, { 'content-type': 'text/event-stream' });
    for (const event of format.createEvents(script?.[resultCount], `reply_${++replyCount}`)) {
      response.write(`event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`);
    }
    response.end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  environment.onClose(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}
