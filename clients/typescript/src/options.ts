/** Each option wins over the variable that it names. */
export interface ClientOptions {
  /** The label on claims. `LOCKYARD_OWNER`; by default the host and the process. */
  owner?: string | undefined;
  /** How long a call keeps trying while no server or database answers. Default 5,000. */
  connectTimeoutMs?: number | undefined;
  /** `LOCKYARD_API_KEY`. */
  apiKey?: string | undefined;
  /** A file with the key, read for each new connection. `LOCKYARD_API_KEY_FILE`. */
  apiKeyFile?: string | undefined;
  /** Use TLS with the roots that Node trusts. `LOCKYARD_TLS=1`. */
  tls?: boolean | undefined;
  /** A PEM file of roots. Turns TLS on. `LOCKYARD_SERVER_CA`. */
  serverCa?: string | undefined;
  /** A PEM file for mutual TLS, read for each new connection. `LOCKYARD_CLIENT_CERT`. */
  clientCert?: string | undefined;
  /** The PEM file with the private key of `clientCert`. `LOCKYARD_CLIENT_KEY`. */
  clientKey?: string | undefined;
  /** Send the API key to another machine without TLS. `LOCKYARD_ALLOW_PLAINTEXT_KEY=1`. */
  allowPlaintextKey?: boolean | undefined;
}

export interface CallOptions {
  /** Aborting it rejects the call with its reason. */
  signal?: AbortSignal | undefined;
}
