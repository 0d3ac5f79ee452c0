// Loaded before supergateway, which has no option for its address and would listen on every interface.

import { Server } from "node:net";

const listen = Server.prototype.listen;
Server.prototype.listen = function (port, callback) {
  return listen.call(this, port, "127.0.0.1", callback);
};
