// Runs supergateway on a free loopback port, and prints the port. By itself it
// listens on every interface, with no option to do otherwise.
import net from "node:net";

const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (_port, ready) {
  this.once("listening", () => console.log(this.address().port));
  return listen.call(this, 0, "127.0.0.1", ready);
};
process.stdin.on("end", () => process.exit()).resume();

await import("./supergateway/dist/index.js");
