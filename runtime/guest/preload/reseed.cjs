// Loaded into every Node process and worker of a hosted server, before its code.
// A snapshot clones each generator's state, so this swaps the ones that can't be
// reseeded for ones that can, and reseeds them all when the guest agent asks.
'use strict';

const crypto = require('node:crypto');
const net = require('node:net');
const { syncBuiltinESMExports } = require('node:module');
const warm = require('./warm.cjs');
const { randomFillSync, randomInt, randomUUID } = crypto;

// V8's Math.random can't be reseeded. This is the sfc32 generator.
const state = new Uint32Array(4);
function next() {
  const result = (state[0] + state[1] + state[3]++) >>> 0;
  state[0] = state[1] ^ (state[1] >>> 9);
  state[1] = state[2] + (state[2] << 3);
  state[2] = ((state[2] << 21) | (state[2] >>> 11)) + result;
  return result;
}

function replaceGenerators() {
  randomFillSync(state);
  Math.random = function random() {
    return ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;
  };

  // Node's own versions of these serve from a cache that was filled earlier.
  const uuid = (options) => {
    if (options !== undefined) randomUUID(options); // Throws on bad options.
    return randomUUID({ disableEntropyCache: true });
  };
  crypto.randomUUID = uuid;
  Object.getPrototypeOf(crypto.webcrypto).randomUUID = () => uuid();
  if (crypto.randomUUIDv7) {
    const { randomUUIDv7 } = crypto;
    crypto.randomUUIDv7 = (options) => randomUUIDv7({ ...options, disableEntropyCache: true });
  }

  const bytes = Buffer.alloc(6);
  crypto.randomInt = function (...args) {
    const callback = typeof args.at(-1) === 'function' ? args.pop() : undefined;
    randomInt(...args); // Throws on a bad range.
    const [min, max] = args[1] === undefined ? [0, args[0]] : args;
    const range = max - min;
    const unbiased = 2 ** 48 - (2 ** 48 % range);
    let drawn;
    do drawn = randomFillSync(bytes).readUIntBE(0, 6);
    while (drawn >= unbiased);
    const result = min + (drawn % range);
    if (!callback) return result;
    process.nextTick(callback, undefined, result);
  };
  syncBuiltinESMExports();
}

try {
  const addon = require('./reseed.node');
  replaceGenerators();
  let stopCompiling = process.env.BULKHEAD_BAKING && warm.compileEagerly();
  delete process.env.BULKHEAD_BAKING;
  const agent = net.connect('/run/reseed.sock');
  agent.on('error', () => {});
  agent.on('data', (order) => {
    // While it is baked, the first order comes just before the snapshot. A restore copies every page of that.
    if (stopCompiling) {
      stopCompiling();
      stopCompiling = undefined;
      addon.shrink();
    }
    if (order.toString() === 'w') warm.mapPages(addon.populate);
    else if (addon.reseed()) randomFillSync(state);
    else return agent.destroy();
    agent.write('k');
  });
  agent.write(`${process.pid}\n`);
  agent.unref();
} catch {
  // The agent finds this process unregistered, and snapshots before the start.
}
