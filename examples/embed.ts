// A small job server that embeds Gleaner. Each request runs one job as a worker. The response is sent once the job
// and its leftover processes have exited. The example sends itself three requests and then exits.
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createService } from 'proc-gleaner';

const JOBS = new Map([
  ['/tidy', 'true'],
  ['/crashes', 'sleep 600 & kill -KILL $$'],
  ['/hangs', 'sleep 600 & exec sleep 600'],
]);
const JOB_TIMEOUT_MS = 1000;

// A production server uses a persistent `stateDir`, so that a restart reaps owners that exited during the downtime.
const stateDir = await mkdtemp(join(tmpdir(), 'gleaner-example-'));
const service = createService({ stateDir, socket: false, config: { grace: '2s' } });
service.on('notice', ({ title, text }) => console.error(`${title}: ${text}`));
await service.start();

const server = createServer(async (request, response) => {
  const script = JOBS.get(request.url ?? '');
  if (!script) return response.writeHead(404).end();

  const worker = service.spawn('sh', ['-c', script], { stdio: 'ignore' });
  const timer = setTimeout(() => worker.stop(), JOB_TIMEOUT_MS);
  const { reason, targets, left } = await worker.reaped;
  clearTimeout(timer);
  return response.end(`${reason}, ${targets} reaped, ${left.length} left`);
});
await once(server.listen(0, '127.0.0.1'), 'listening');

const { port } = server.address() as AddressInfo;
for (const path of JOBS.keys()) {
  const response = await fetch(`http://127.0.0.1:${port}${path}`);
  console.log(`${path}: ${await response.text()}`);
}

server.close();
await service.stop();
await rm(stateDir, { recursive: true });
