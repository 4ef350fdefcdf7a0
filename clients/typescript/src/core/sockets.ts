import { isIP, type Socket } from "node:net";
import { connect, type SecureContext } from "node:tls";

import { CallCredentials, ChannelCredentials, type experimental } from "@grpc/grpc-js";

/**
 * Secures one channel's sockets, and can destroy them.
 *
 * The stock credentials leave a socket open for as long as a silent peer does not finish its
 * handshake or goodbye, and send IP addresses as TLS server names, which Node deprecates.
 */
export class Sockets extends ChannelCredentials {
  readonly #open = new Set<Socket>();
  #destroyed = false;

  constructor(
    private readonly host: string,
    private readonly secureContext: SecureContext | undefined,
  ) {
    super();
  }

  destroy(): void {
    this.#destroyed = true;
    for (const socket of this.#open) socket.destroy();
  }

  override _isSecure(): boolean {
    return this.secureContext !== undefined;
  }

  override _equals(other: ChannelCredentials): boolean {
    return other === this;
  }

  override _createSecureConnector(): experimental.SecureConnector {
    return {
      connect: async (socket) => ({ socket: await this.#secure(socket), secure: this._isSecure() }),
      waitForReady: () => Promise.resolve(),
      getCallCredentials: () => CallCredentials.createEmpty(),
      destroy: () => undefined,
    };
  }

  async #secure(socket: Socket): Promise<Socket> {
    if (this.#destroyed) throw new Error("the connection is closed");
    const { host, secureContext } = this;
    if (secureContext === undefined) return this.#keep(socket);
    const servername = isIP(host) ? undefined : host;
    const options = { socket, host, servername, secureContext, ALPNProtocols: ["h2"] };
    // Stated outright, so that NODE_TLS_REJECT_UNAUTHORIZED cannot expose an API key.
    const secured = this.#keep(connect({ ...options, rejectUnauthorized: true }));
    return new Promise((resolve, reject) => {
      secured.on("error", reject).once("secureConnect", () => {
        resolve(secured);
      });
    });
  }

  #keep(socket: Socket): Socket {
    this.#open.add(socket);
    return socket.once("close", () => this.#open.delete(socket));
  }
}
