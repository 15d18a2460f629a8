// A site that refuses any Host but its own, as development servers do.
const server = require("node:http").createServer((request, response) => {
  const { pathname } = new URL(request.url, "http://localhost");
  if (request.headers.host !== "localhost:3000") return response.writeHead(421).end();
  if (pathname === "/moved") return response.writeHead(307, { location: "http://localhost:3000/there?a=1" }).end();
  if (pathname === "/events") return response.writeHead(200, { "content-type": "text/event-stream" }).write("data: first\n\n");
  if (pathname === "/cookies") {
    response.setHeader("set-cookie", ["own=1; Path=/; Domain=bulkhead.localhost", "bulkhead_sign_in=x; Domain=bulkhead.localhost", "=bulkhead_preview=x"]);
    response.setHeader("clear-site-data", '"cookies"');
  }
  if (pathname === "/page") return response.writeHead(200, { "content-type": "text/html", refresh: "0", "x-own": "1" }).end("<p>A page");
  response.setHeader("content-type", "text/plain");
  response.end(JSON.stringify({ url: request.url, headers: request.headers }));
});
// After the upgrade, it echoes.
server.on("upgrade", (_, socket) => {
  socket.on("error", () => {}).write("HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n");
  socket.pipe(socket);
});
server.listen(3000, "127.0.0.1");
