// Runs a WebAssembly test program under Node, and answers the three system calls of object_start.c.
const fs = require("fs");

const [READ, WRITE] = [0, 1];
let input = fs.readFileSync(0);
const output = [];

function call(number, status, address, count) {
  const bytes = Buffer.from(memory.buffer, address, count);
  if (number === READ) {
    const copied = input.copy(bytes);
    input = input.subarray(copied);
    return copied;
  }
  if (number === WRITE) {
    output.push(Buffer.from(bytes));
    return count;
  }
  if (status !== 0) process.exit(status);
  process.stdout.write(Buffer.concat(output));
  return 0;
}

const program = new WebAssembly.Module(fs.readFileSync(process.argv[2]));
const { memory, _start } = new WebAssembly.Instance(program, { host: { call } }).exports;
_start();
