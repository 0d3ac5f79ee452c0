// For `node --import`: keeps a server that names only a port from listening beyond loopback.

import { Server } from "node:http";

const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ready) {
  return listen.call(this, Number(port), "127.0.0.1", ready);
};
