// Schemas of the fields that several messages and library calls share.
import * as v from 'valibot';
import { DAY_MS } from '../common/duration.ts';
import { ID_PATTERN } from '../owners/environment.ts';

export const idSchema = v.pipe(v.string(), v.regex(ID_PATTERN, 'expected 1 to 64 of A-Z a-z 0-9 . _ -'));
export const pathSchema = v.pipe(v.string(), v.maxLength(4096), v.regex(/^\/[^\0]*$/, 'expected an absolute path'));
export const graceMsSchema = v.pipe(v.number(), v.minValue(0), v.maxValue(DAY_MS));
