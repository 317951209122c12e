// Generates config.schema.json from `configSchema`. With --print, writes to stdout instead.
import { writeFileSync } from 'node:fs';
import { toJsonSchema } from '@valibot/to-json-schema';
import { DURATION_PATTERN } from '../src/common/duration.ts';
import { durationSchema } from '../src/common/schema.ts';
import { configSchema } from '../src/service/config-schema.ts';

const root = new URL('..', import.meta.url);

const [, isDuration] = durationSchema.pipe;
const DURATION = [
  { type: 'string', pattern: DURATION_PATTERN.source },
  { type: 'number', minimum: 0 },
];

function overrideAction({ valibotAction, jsonSchema }) {
  if (valibotAction === isDuration) return { ...jsonSchema, anyOf: DURATION };
  if (valibotAction.type === 'starts_with') return { ...jsonSchema, pattern: `^${valibotAction.requirement}` };
  // Constraints that JSON Schema cannot express, such as a duration's range, are validated at run time.
  return ['check', 'raw_check', 'trim'].includes(valibotAction.type) ? jsonSchema : undefined;
}

const { $schema, ...schema } = toJsonSchema(configSchema, { typeMode: 'input', overrideAction });
const text = `${JSON.stringify({ $schema, title: "Gleaner's config.json", ...schema }, null, 2)}\n`;
if (process.argv.includes('--print')) process.stdout.write(text);
else writeFileSync(new URL('config.schema.json', root), text);
