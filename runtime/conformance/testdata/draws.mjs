// Uses every generator at its start, and again for each line that it reads.
import { generateKeyPairSync, randomBytes, randomInt, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { promisify } from 'node:util';
import { Worker } from 'node:worker_threads';

const worker = new Worker(
  `import('node:worker_threads').then(({ parentPort }) => parentPort.on('message', () => parentPort.postMessage(Math.random())))`,
  { eval: true },
);
const { random } = Math;

async function draw() {
  worker.postMessage('');
  const [fromWorker] = await once(worker, 'message');
  return {
    'Math.random': String(random()),
    randomUUID: randomUUID(),
    'webcrypto.randomUUID': crypto.randomUUID(),
    randomBytes: randomBytes(16).toString('hex'),
    'randomBytes on the thread pool': (await promisify(randomBytes)(16)).toString('hex'),
    getRandomValues: crypto.getRandomValues(new Uint32Array(4)).join(),
    randomInt: String(randomInt(2 ** 47)),
    key: generateKeyPairSync('ed25519').publicKey.export({ format: 'jwk' }).x,
    worker: String(fromWorker),
  };
}

const atStart = await draw();
for await (const _ of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify({ at_start: atStart, now: await draw(), unix_time: Date.now() / 1000 }));
}
