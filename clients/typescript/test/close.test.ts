import assert from "node:assert/strict";
import { createHook } from "node:async_hooks";
import { once } from "node:events";
import { test } from "node:test";

import { Client, InvalidArgumentError, LeaseLostError } from "lockyard";

import { listen, PATIENCE_MS, relay, until, useServer } from "./support.js";

const server = useServer();

/** Follows the timers and outgoing sockets made from now on, those that are unreferenced too. */
function trackResources(): Disposable & { open: Map<number, string> } {
  const open = new Map<number, string>();
  const hook = createHook({
    init(id, type) {
      if (["Timeout", "PIPEWRAP"].includes(type)) open.set(id, type);
    },
    destroy: (id) => void open.delete(id),
  }).enable();
  return { open, [Symbol.dispose]: () => void hook.disable() };
}

/** Turns of the event loop, not time: a short timer that was left behind must not get to fire. */
async function settle(): Promise<void> {
  for (let turn = 0; turn < 20; turn++) await new Promise(setImmediate);
}

test("closing ends leases, waits and watches, and leaves no timer or socket", async () => {
  using resources = trackResources();
  const client = new Client(server.address, { connectTimeoutMs: PATIENCE_MS });
  const lease = await client.lock("closing");
  const wait = assert.rejects(client.lock("closing"), InvalidArgumentError);
  const watch = client.watch("closing");
  await watch.next();
  await until(async () => (await client.get("closing")).waiterCount === 1);
  assert.ok([...resources.open.values()].includes("PIPEWRAP"));

  await client.close();
  await settle();
  assert.deepEqual([...resources.open.values()], []);
  assert.ok(lease.signal.reason instanceof LeaseLostError);
  await wait;
  for await (const event of watch) assert.equal(event.initial, false);
  await assert.rejects(lease.release(), LeaseLostError);
  await assert.rejects(client.lock("closing"), InvalidArgumentError);

  await using other = new Client(server.address, { connectTimeoutMs: PATIENCE_MS });
  const { holderCount, waiterCount } = await other.get("closing");
  assert.deepEqual([holderCount, waiterCount], [0, 0]);
});

test("closing gives up on a server that has fallen silent, and leaves no timer", async () => {
  await using path = await relay(server.socket);
  using resources = trackResources();
  const client = new Client(path.address, { connectTimeoutMs: 3000 });
  const lease = await client.lock("silent");
  path.silence();
  await client.close();
  await settle();
  assert.equal(lease.lost, true);
  assert.ok(!process.getActiveResourcesInfo().includes("Timeout"));
  // gRPC's own timers do not keep the process running, and are left to run out.
  await until(async () => {
    // The timer of `until` itself is reported gone only in a later turn.
    await settle();
    return resources.open.size === 0;
  });
});

test("closing hangs up on a server that never finishes the TLS handshake", async () => {
  const hangUps: Promise<unknown>[] = [];
  await using mute = await listen((socket) => hangUps.push(once(socket.resume(), "end")));
  const client = new Client(mute.address, { tls: true, connectTimeoutMs: PATIENCE_MS });
  const wait = assert.rejects(client.lock("handshake"), InvalidArgumentError);
  await until(() => hangUps.length > 0);
  await client.close();
  await Promise.all([wait, ...hangUps]);
});
