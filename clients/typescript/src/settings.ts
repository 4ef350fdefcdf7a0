import { readFileSync } from "node:fs";
import { BlockList, isIPv6 } from "node:net";
import { hostname } from "node:os";
import { resolve } from "node:path";
import { createSecureContext, type SecureContext } from "node:tls";

import * as checks from "./checks.js";
import { InvalidArgumentError } from "./errors.js";
import type { ClientOptions } from "./options.js";

export interface Address {
  readonly text: string;
  /** The address in gRPC's notation. */
  readonly target: string;
  /** What the server's certificate must name. */
  readonly host: string;
}

export interface Secrets {
  readonly apiKey: string | undefined;
  readonly tls: SecureContext | undefined;
}

export interface Settings {
  readonly addresses: readonly Address[];
  readonly owner: string;
  readonly connectTimeoutMs: number;
  /** Reads the files anew, so that rotated keys and certificates take effect. */
  readonly readSecrets: () => Secrets;
}

const DEFAULT_ADDRESS = "127.0.0.1:7420";
const HOST_AND_PORT = /^(?:\[(?<ipv6>[\w:.%]+)\]|(?<name>[\w.-]+)):(?<port>\d{1,5})$/;
const SWITCHES = {
  1: true,
  true: true,
  yes: true,
  on: true,
  0: false,
  false: false,
  no: false,
  off: false,
};

const loopback = new BlockList();
loopback.addSubnet("127.0.0.0", 8);
loopback.addAddress("::1", "ipv6");

export function resolveSettings(
  address: string | readonly string[] | undefined,
  options: ClientOptions,
): Settings {
  const addresses = parseAddresses(address ?? variable("SERVER") ?? DEFAULT_ADDRESS);
  const readKey = keyReader(options);
  const readTls = tlsReader(options);
  const readSecrets = (): Secrets => ({ apiKey: readKey(), tls: readTls() });

  const { apiKey, tls } = readSecrets();
  const remote = addresses.find(({ host }) => !isLocal(host));
  const allowed = switchedOn(options.allowPlaintextKey, "allowPlaintextKey", "ALLOW_PLAINTEXT_KEY");
  if (apiKey !== undefined && tls === undefined && remote !== undefined && !allowed) {
    throw new InvalidArgumentError(
      `the API key would go to ${remote.text} unencrypted: ` +
        "turn TLS on, or set LOCKYARD_ALLOW_PLAINTEXT_KEY=1",
    );
  }
  return {
    addresses,
    owner: checks.text(
      options.owner ?? variable("OWNER") ?? `${hostname()}:${process.pid}`,
      "owner",
    ),
    connectTimeoutMs: checks.milliseconds(options.connectTimeoutMs ?? 5000, "connectTimeoutMs", 1),
    readSecrets,
  };
}

function variable(name: string): string | undefined {
  const value = process.env[`LOCKYARD_${name}`];
  return value === "" ? undefined : value;
}

function switchedOn(given: boolean | undefined, what: string, name: string): boolean | undefined {
  if (given !== undefined) return checks.flag(given, what);
  const word = variable(name)?.toLowerCase();
  return word === undefined ? undefined : checks.choice(word, `LOCKYARD_${name}`, SWITCHES);
}

/** Files are read again later, perhaps from another working directory. */
function absolute(path: string | undefined, what: string): string | undefined {
  return path === undefined ? undefined : resolve(checks.text(path, what));
}

function parseAddresses(given: unknown): Address[] {
  const list: unknown[] = Array.isArray(given) ? given : checks.text(given, "address").split(",");
  if (list.length === 0) throw new InvalidArgumentError("address must name at least one server");
  return [...new Set(list.map((item) => checks.text(item, "address").trim()))].map(parseAddress);
}

function parseAddress(text: string): Address {
  if (/^unix:\P{Cc}+$/u.test(text)) return { text, target: text, host: "localhost" };
  const { ipv6, name, port } = HOST_AND_PORT.exec(text)?.groups ?? {};
  const host = ipv6 ?? name;
  if (host === undefined || Number(port) < 1 || Number(port) > 65535) {
    // A database URL given by mistake has a password in it.
    const shown = text.includes("@") ? "a URL" : JSON.stringify(text);
    throw new InvalidArgumentError(`an address must be HOST:PORT or unix:PATH, not ${shown}`);
  }
  return { text, target: `dns:${text}`, host };
}

function isLocal(host: string): boolean {
  return host.toLowerCase() === "localhost" || loopback.check(host, isIPv6(host) ? "ipv6" : "ipv4");
}

function keyReader({ apiKey, apiKeyFile }: ClientOptions): () => string | undefined {
  const inCode = apiKey !== undefined || apiKeyFile !== undefined;
  const key = inCode ? apiKey : variable("API_KEY");
  const file = absolute(inCode ? apiKeyFile : variable("API_KEY_FILE"), "apiKeyFile");
  if (key !== undefined && file !== undefined) {
    throw new InvalidArgumentError("give an API key or a file with one, not both");
  }
  return () => {
    const given = read(file, "the API key") ?? key;
    if (given === undefined) return undefined;
    const found = checks.text(given, "apiKey").trim();
    // gRPC's own complaint would quote the key.
    if (!/^[ -~]+$/.test(found)) {
      throw new InvalidArgumentError("the API key must be one line of printable ASCII");
    }
    return found;
  };
}

function tlsReader(options: ClientOptions): () => SecureContext | undefined {
  // Turning TLS off in code wins over the variables that would turn it on.
  const file = (what: "serverCa" | "clientCert" | "clientKey", name: string): string | undefined =>
    absolute(options[what] ?? (options.tls === false ? undefined : variable(name)), what);
  const caFile = file("serverCa", "SERVER_CA");
  const certFile = file("clientCert", "CLIENT_CERT");
  const keyFile = file("clientKey", "CLIENT_KEY");
  if ((certFile === undefined) !== (keyFile === undefined)) {
    throw new InvalidArgumentError("mutual TLS needs both a client certificate and its key");
  }
  const hasFiles = caFile !== undefined || certFile !== undefined;
  const on = switchedOn(options.tls, "tls", "TLS");
  if (hasFiles && on === false) {
    throw new InvalidArgumentError("TLS is turned off, but certificates are given");
  }
  if (!hasFiles && !on) return () => undefined;
  return () => {
    const ca = readPem(caFile, "the server CA");
    const cert = readPem(certFile, "the client certificate");
    const key = readPem(keyFile, "the client key");
    try {
      return createSecureContext({ ca, cert, key });
    } catch (error) {
      const why = (error as Error).message;
      throw new InvalidArgumentError(`the client certificate and key cannot be used: ${why}`);
    }
  };
}

function readPem(path: string | undefined, what: string): string | undefined {
  const pem = read(path, what);
  // Node would take an empty list of roots to mean its default ones.
  if (pem?.includes("-----BEGIN ") === false) {
    throw new InvalidArgumentError(`the file with ${what} is not in PEM format`);
  }
  return pem;
}

function read(path: string | undefined, what: string): string | undefined {
  try {
    return path === undefined ? undefined : readFileSync(path, "utf8");
  } catch (error) {
    // The path is left out, because it may be the secret itself, given by mistake.
    const { code = "unknown error" } = error as NodeJS.ErrnoException;
    throw new InvalidArgumentError(`the file with ${what} cannot be read: ${code}`);
  }
}
