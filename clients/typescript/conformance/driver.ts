// The conformance driver. docs/writing-a-client.md has its protocol.

import { createInterface } from "node:readline";

import {
  BusyError,
  type ClaimInfo,
  Client,
  type Condition,
  InvalidArgumentError,
  type Labels,
  type Leader,
  type Lease,
  LockLease,
  LockyardError,
  type Mode,
  PoolLease,
} from "lockyard";

/** The fields of every command. Those that an operation requires are typed as present. */
interface Command {
  id: number;
  op: string;
  client: number;
  lease: number;
  command: number;
  name: string;
  pool: string;
  value: string;
  locks: { name: string; mode?: Mode }[];
  prefix?: string;
  mode?: Mode;
  owner?: string;
  ttl_ms?: number;
  timeout_ms?: number;
  at_least_ms?: number;
  within?: number;
  reentrant?: boolean;
  count?: number;
  labels?: Labels;
  resource?: string;
  condition?: Condition;
  reason?: string;
  addresses?: string[];
  connect_timeout_ms?: number;
  api_key?: string;
  api_key_file?: string;
  tls?: boolean;
  server_ca?: string;
  client_cert?: string;
  client_key?: string;
  allow_plaintext_key?: boolean;
}

type Operation = (command: Command, signal: AbortSignal) => object | Promise<object>;

const CANCELLED = new Error("cancelled");

const clients = new Map<number, Client>();
const leases = new Map<number, Lease>();
const running = new Map<number, AbortController>();

function say(message: object): void {
  process.stdout.write(`${JSON.stringify(message)}\n`);
}

function find<T>(things: Map<number, T>, id: number): T {
  const thing = things.get(id);
  if (thing === undefined) throw new Error(`command ${id} made no such thing`);
  return thing;
}

function lockLease(command: Command): LockLease {
  const lease = find(leases, command.lease);
  if (lease instanceof LockLease) return lease;
  throw new InvalidArgumentError("only a lease on one lock can change mode");
}

function claimOptions(command: Command, signal: AbortSignal) {
  const outer = command.within === undefined ? undefined : find(leases, command.within);
  return {
    signal,
    owner: command.owner,
    ttlMs: command.ttl_ms,
    timeoutMs: command.timeout_ms,
    holding: outer && [outer],
    reenter: command.reentrant ? outer : undefined,
  };
}

function keep({ id }: Command, lease: Lease): { token: number } {
  leases.set(id, lease);
  const tell = (): void => {
    say({ event: "lost", id, at_ms: Date.now() });
  };
  if (lease.signal.aborted) tell();
  else lease.signal.addEventListener("abort", tell);
  return { token: lease.fencingToken };
}

function showHolder({ owner, mode, fencingToken, value }: ClaimInfo): object {
  return { owner, mode, token: fencingToken, value };
}

function showLeader(leader: Leader | undefined): object | null {
  return leader ? { value: leader.value, owner: leader.owner, token: leader.fencingToken } : null;
}

function showError(error: unknown): object {
  if (!(error instanceof LockyardError)) {
    return { kind: error === CANCELLED ? "Cancelled" : "Other", message: String(error) };
  }
  const holders = error instanceof BusyError ? error.holders.map(showHolder) : undefined;
  return { kind: error.name.replace(/Error$/, ""), message: error.message, holders };
}

async function relay<T>(items: AsyncIterable<T>, show: (item: T) => object): Promise<object> {
  try {
    for await (const item of items) say(show(item));
  } catch (error) {
    if (error !== CANCELLED) throw error;
  }
  return {};
}

const operations: Record<string, Operation> = {
  connect(command) {
    const client = new Client(command.addresses, {
      owner: command.owner,
      connectTimeoutMs: command.connect_timeout_ms,
      apiKey: command.api_key,
      apiKeyFile: command.api_key_file,
      tls: command.tls,
      serverCa: command.server_ca,
      clientCert: command.client_cert,
      clientKey: command.client_key,
      allowPlaintextKey: command.allow_plaintext_key,
    });
    clients.set(command.id, client);
    return {};
  },

  async close({ client }) {
    await find(clients, client).close();
    return {};
  },

  async lock(command, signal) {
    const { client, name, mode, value, at_least_ms: atLeastMs } = command;
    const options = { ...claimOptions(command, signal), mode, value, atLeastMs };
    return keep(command, await find(clients, client).lock(name, options));
  },

  async lock_all(command, signal) {
    const locks = Object.fromEntries(command.locks.map(({ name, mode = "write" }) => [name, mode]));
    const options = claimOptions(command, signal);
    return keep(command, await find(clients, command.client).lockAll(locks, options));
  },

  async campaign(command, signal) {
    const election = find(clients, command.client).election(command.name);
    return keep(command, await election.campaign(command.value, claimOptions(command, signal)));
  },

  async checkout(command, signal) {
    const { client, pool, count, labels, resource } = command;
    const options = { ...claimOptions(command, signal), count, labels, resource };
    const lease = await find(clients, client).pool(pool).checkout(options);
    const resources = lease.resources.map((lent) => ({ ...lent, payload: lent.payload }));
    return { ...keep(command, lease), resources };
  },

  async upgrade(command, signal) {
    const lease = lockLease(command);
    await lease.upgrade({ timeoutMs: command.timeout_ms, signal });
    return { token: lease.fencingToken };
  },

  async downgrade(command) {
    const lease = lockLease(command);
    await lease.downgrade();
    return { token: lease.fencingToken };
  },

  async release({ lease, condition, reason }) {
    const held = find(leases, lease);
    await (held instanceof PoolLease ? held.release(condition, reason) : held.release());
    return {};
  },

  status(command) {
    const { fencingToken, lost } = find(leases, command.lease);
    return { token: fencingToken, lost };
  },

  async leader({ client, name }) {
    return { leader: showLeader(await find(clients, client).election(name).leader()) };
  },

  watch({ id, client, name, prefix }, signal) {
    const events = find(clients, client).watch(prefix === undefined ? name : { prefix }, {
      signal,
    });
    return relay(events, ({ lock, initial, gap }) => {
      const holders = lock.holders.map(showHolder);
      return { event: "watch", id, name: lock.name, holders, initial, gap };
    });
  },

  observe({ id, client, name }, signal) {
    const leaders = find(clients, client).election(name).observe({ signal });
    return relay(leaders, (leader) => ({ event: "leader", id, leader: showLeader(leader) }));
  },

  cancel({ command }) {
    running.get(command)?.abort(CANCELLED);
    return {};
  },
};

async function run(command: Command): Promise<void> {
  const { id, op } = command;
  const controller = new AbortController();
  running.set(id, controller);
  try {
    const operation = operations[op];
    if (operation === undefined) throw new Error(`unknown op ${op}`);
    say({ id, ok: await operation(command, controller.signal) });
  } catch (error) {
    say({ id, error: showError(error) });
  } finally {
    running.delete(id);
  }
}

createInterface({ input: process.stdin })
  .on("line", (line) => void run(JSON.parse(line) as Command))
  .on("close", () => {
    for (const client of clients.values()) void client.close();
  });
