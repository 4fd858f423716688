// The server of a test host: host-server FOLDER PORT... Serves the folder's files. /hold answers and stays open, and
// /held counts those that are.
import { readFile } from 'node:fs/promises';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { basename, join } from 'node:path';

const [folder = '', ...ports] = process.argv.slice(2);
let held = 0;

for (const port of ports) {
  const server = createServer((request, response) => {
    if (request.url === '/held') return void response.end(String(held));
    if (request.url === '/echo') return void request.pipe(response);
    if (request.url === '/hold') {
      held++;
      return void response.on('close', () => held--).write('held\n');
    }
    readFile(join(folder, basename(request.url ?? ''))).then(
      (data) => response.end(data),
      () => response.writeHead(404).end(),
    );
  });
  await once(server.listen(Number(port), '::'), 'listening');
}
console.log('listening');
