// Takes and releases locks as fast as it can, and prints one line of JSON.

import { randomUUID } from "node:crypto";
import { parseArgs } from "node:util";

import { Client } from "lockyard";

const WARM_UP_MS = 1000;

function positive(text: string, flag: string): number {
  const value = Number(text);
  if (!(value > 0 && value < Infinity)) throw new Error(`${flag} must be a positive number`);
  return value;
}

async function main(): Promise<void> {
  const { values } = parseArgs({
    options: {
      server: { type: "string" },
      workers: { type: "string", default: "1" },
      seconds: { type: "string", default: "3" },
      names: { type: "string", default: "distinct" },
    },
  });
  const workers = Math.ceil(positive(values.workers, "--workers"));
  const seconds = positive(values.seconds, "--seconds");
  if (values.names !== "distinct" && values.names !== "one") {
    throw new Error("--names must be distinct or one");
  }

  await using client = new Client(values.server);
  const prefix = `load/${randomUUID().slice(0, 8)}`;
  const start = performance.now() + WARM_UP_MS;
  const end = start + seconds * 1000;
  const cyclesMs: number[] = [];

  async function work(name: string): Promise<void> {
    for (let began = performance.now(); began < end;) {
      const lease = await client.lock(name);
      await lease.release();
      const finished = performance.now();
      if (finished >= start && finished < end) cyclesMs.push(finished - began);
      began = finished;
    }
  }
  const nameOf = (worker: number) => `${prefix}/${values.names === "one" ? 0 : worker}`;
  await Promise.all(Array.from({ length: workers }, (_, worker) => work(nameOf(worker))));

  if (cyclesMs.length === 0) throw new Error("no cycle finished in time");
  const sorted = Float64Array.from(cyclesMs).sort();
  const percentile = (share: number) => sorted[Math.floor(sorted.length * share)];
  const cyclesPerS = sorted.length / seconds;
  console.log(
    JSON.stringify({ cycles_per_s: cyclesPerS, p50_ms: percentile(0.5), p99_ms: percentile(0.99) }),
  );
}

main().catch((error: unknown) => {
  console.error(String(error));
  process.exitCode = 1;
});
