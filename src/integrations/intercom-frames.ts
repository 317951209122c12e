// pi-intercom's framing: a 4-byte big-endian length, then that many bytes of JSON.
import * as v from 'valibot';

const HEADER_BYTES = 4;
const MAX_FRAME_BYTES = 2 ** 20;

const lenient = <S extends v.GenericSchema>(schema: S) => v.fallback(v.optional(schema), undefined);

const session = v.object({
  id: v.string(),
  /** Self-reported, and not checked by the broker. */
  pid: v.number(),
  name: lenient(v.string()),
  status: lenient(v.string()),
  endpointEpoch: lenient(v.string()),
  herdrLocation: lenient(v.object({ status: v.string(), paneId: lenient(v.string()) })),
});

const reply = v.variant('type', [
  v.object({ type: v.literal('sessions'), requestId: v.string(), sessions: v.array(session) }),
  v.object({ type: v.literal('delivered'), messageId: v.string(), delivery: lenient(v.string()) }),
  v.object({ type: v.literal('delivery_failed'), messageId: v.string() }),
]);

export type Session = v.InferOutput<typeof session>;
export type Reply = v.InferOutput<typeof reply>;

const REPLY_TYPES = new Set<unknown>(reply.options.map((option) => option.entries.type.literal));

export function encodeFrame(frame: object): Buffer {
  const body = Buffer.from(JSON.stringify(frame));
  const header = Buffer.alloc(HEADER_BYTES);
  header.writeUInt32BE(body.length);
  return Buffer.concat([header, body]);
}

/**
 * Returns a stream decoder that yields the replies completed by each chunk, ignores other frames and throws on invalid
 * ones.
 */
export function createDecoder(): (chunk: Buffer) => Reply[] {
  let chunks: Buffer[] = [];
  let bufferedBytes = 0;
  let requiredBytes = HEADER_BYTES;
  return (chunk) => {
    chunks.push(chunk);
    bufferedBytes += chunk.length;
    if (bufferedBytes < requiredBytes) return [];
    const replies: Reply[] = [];
    let rest = Buffer.concat(chunks);
    for (;;) {
      requiredBytes = HEADER_BYTES + (rest.length < HEADER_BYTES ? 0 : rest.readUInt32BE());
      if (requiredBytes > HEADER_BYTES + MAX_FRAME_BYTES) throw new RangeError('a frame is over 1 MiB');
      if (rest.length < requiredBytes) break;
      const frame = JSON.parse(rest.toString('utf8', HEADER_BYTES, requiredBytes));
      if (REPLY_TYPES.has(frame?.type)) replies.push(v.parse(reply, frame));
      rest = rest.subarray(requiredBytes);
    }
    chunks = [rest];
    bufferedBytes = rest.length;
    return replies;
  };
}
