// Drives an interactive program on a terminal, leaves it, and finds it again after its sandbox has been paused.
// It needs BULKHEAD_URL and BULKHEAD_API_KEY.
import { type Process, Sandbox } from "bulkhead";

/** Types a line at Python's prompt, and returns what it prints for it. */
async function ask(python: Process, expression: string): Promise<string> {
  const { output_bytes: offset } = await python.info();
  await python.write(`print("=" * 2, ${expression})\r`);
  let screen = "";
  for await (const { text } of python.stream({ offset })) {
    const answer = /== (.*)\r\n/.exec((screen += text));
    if (answer) return answer[1];
  }
  throw new Error(`Python has ended: ${screen}`);
}

await using sandbox = await Sandbox.create({ on_ttl: "pause", metadata: { notebook: "sums" }, env: { PYTHON_BASIC_REPL: "1" } });
const python = await sandbox.processes.start("python -q", { pty: { columns: 80, rows: 24 } });
console.log(await ask(python, "total := 6 * 7"));
await sandbox.pause();

// Another program could do this, days later.
const [found] = await Sandbox.list({ metadata: { notebook: "sums" } });
const resumed = await Sandbox.connect(found.id);
const [running] = await resumed.processes.list();
console.log(await ask(await resumed.processes.connect(running.id), "total + 1"));
