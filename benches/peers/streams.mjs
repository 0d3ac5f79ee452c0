// An upstream that reads each call to its end and answers with one event, as the SDKs do. A GET's stream never ends.

import { createServer } from "node:http";

const [port, answer] = process.argv.slice(2);

createServer((request, response) => {
  if (request.url === "/ready") return response.end();
  request.resume().on("end", () => {
    response.writeHead(200, { "content-type": "text/event-stream" });
    if (request.method === "GET") response.write(": open\n\n");
    else response.end(`event: message\ndata: ${answer}\n\n`);
  });
}).listen(port, "127.0.0.1");
