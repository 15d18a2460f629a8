// Runs supergateway on loopback. By itself it listens on every interface, with no option to do otherwise.
import net from "node:net";

const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, ready) {
  return listen.call(this, port, "127.0.0.1", ready);
};

await import("./node_modules/supergateway/dist/index.js");
