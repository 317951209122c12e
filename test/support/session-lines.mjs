// Lines as pi and Claude Code write them to their session files.
import { randomUUID } from 'node:crypto';

const formatLine = (fields) => `${JSON.stringify({ ...fields, timestamp: new Date().toISOString() })}\n`;
const formatPiMessage = (message) => formatLine({ type: 'message', id: randomUUID(), message });

export const piLine = {
  header: () => formatLine({ type: 'session', version: 3, id: randomUUID(), cwd: '/repo' }),
  prompt: (text = 'go') => formatPiMessage({ role: 'user', content: [{ type: 'text', text }] }),
  calls: (ids, text = '', stopReason = 'toolUse') =>
    formatPiMessage({
      role: 'assistant',
      content: ids.map((id) => ({ type: 'toolCall', arguments: { text }, id, name: 'bash' })),
      stopReason,
    }),
  result: (toolCallId, text = 'ok') =>
    formatPiMessage({ role: 'toolResult', content: [{ type: 'text', text }], toolCallId }),
  housekeeping: () => formatLine({ type: 'usage', kind: 'cache_warm' }),
};

const formatClaudeMessage = (type, message, overrides) => formatLine({ parentUuid: null, message, type, ...overrides });

export const claudeLine = {
  prompt: (content = 'go', overrides = {}) => formatClaudeMessage('user', { role: 'user', content }, overrides),
  call: (id, reply) =>
    formatClaudeMessage('assistant', { id: reply, content: [{ type: 'tool_use', id, name: 'Bash' }] }),
  answer: (reply) => formatClaudeMessage('assistant', { id: reply, content: [{ type: 'text', text: 'done' }] }),
  result: (id) => formatClaudeMessage('user', { content: [{ type: 'tool_result', tool_use_id: id, content: 'ok' }] }),
  housekeeping: () => formatLine({ type: 'progress', data: { type: 'bash_progress' } }),
};
