#include "tools/rnnc/options.h"

namespace rnnc::cli {

std::string_view helpText() {
  return R"(rnnc compiles recurrent cells to CUDA and to native code.

Usage:
  rnnc MODEL [-o FILE] [--emit STAGE]         compile; writes to stdout without -o
  rnnc run MODEL -w FILE -i FILE -o FILE      run on safetensors or .npz files
  rnnc bench MODEL [--steps T] [--batch B]    time a call, on random tensors unless -w, -i
  rnnc explain MODEL [--steps T] [--batch B]  show what each pass did, the schedule and the memory
  rnnc import FILE.onnx [-o FILE.rnn]         write a graph as a cell, and its weights beside it
  rnnc tune MODEL --steps T --batch B         search for the fastest schedule, and write a tuning file
  rnnc devices                                say what this machine has, and what it lacks

MODEL is a .rnn file, a .cu file that rnnc wrote, or an .onnx file, which brings its own weights.

The model:
  --cell NAME          the entry cell (default: the last in the file)
  -D NAME=N            set a size or a const (default: a size from the tensors' shapes, else from the cell)
  --device DEVICE      auto (default), cpu, cuda or reference
  --precision TYPE     operands of matrix products: f32 (default), tf32, bf16, f16 or int8
  --arch sm_XX         the GPU to compile for (default: the local one, else sm_80)
  --schedule NAME      force a GPU schedule: lane, block, cluster, grid or stepwise
  --disable PASS,...   leave out batch-time, split-tasks, tensor-layout or chunk-scans
  --grad               derive the gradients too; bench then times forward and backward
  --time-slices N      cut each sequence into N slices of time that run side by side
  --chunk N            run linear recurrences N steps at a time
  --wavefront          on a GPU, run stacked recurrences at once, some steps apart
  --unpacked           on a GPU, read weights from the params where that spares packing them
  --tuning FILE        use what tune wrote for this model

Files:
  -w, --weights FILE   the params
  -i, --inputs FILE    inputs, statics, initial states and lengths
  --output-grads FILE  for run: the gradients of outputs and final states; adds grad.NAME to
                       the results for each param, float input, static and given state
  -o, --output FILE    the compiled model; for run, the outputs and final states; - is stdout
  --emit STAGE         rnn, scheduled, kernel, cuda, ptx, cubin, llvm, asm or object
                       (default: by the extension of -o, else cuda)
  --trace FILE.json    write a timeline for Chrome or Perfetto

An object file, with a C header beside it; -w puts the weights inside:
  --target TRIPLE      the system to compile for (default: this one)
  --cpu NAME           its processor (default: the triple's baseline; on x86-64 a choice at run time)
  --channels N         let each call take N independent streams
  --name PREFIX        of the symbols (default: the stem of -o)
  --export             let a shared library offer the symbols to other code (default: hide them)

Tuning:
  --mode MODE          score candidates by the cost model (static) or by measured times (dynamic)
  --budget SECONDS     how long to search
  --seed N             of the search (default: 0)
  --compare            compare ways to place tasks, simulated for --threads workers

ONNX:
  --feed OUT=IN        the graph is one step, and this output is that input of the next
  --fix NAME=N,...     an input is a constant: one number for all its elements, or one for each
  --stream             never fall back to whole calls; a graph that looks ahead gets a latency
  --stream=INPUT.AXIS  the same, and this axis is time
  -D NAME=N            a size that the graph leaves open, by its name or as INPUT.AXIS (default: from -i)
  --inputs NAME,...    for import: tensors of the graph that become inputs, cutting off what is before
  --outputs NAME,...   tensors of the graph that replace its outputs
  --force              overwrite the files that import writes, or other weights beside a .cu

Running and timing:
  --threads N          the most CPU threads (default: as many as the process may use)
  --steps T            steps of each sequence (default: 100)
  --batch B            number of sequences (default: 1)
  --min-time SECONDS   time calls for at least this long (default: 0.3)
  --repeats N          time at least N calls (default: 3)
  --json               print the timings as JSON

  -h, --help           show this text
  --version            show the version

Exit status: 0 on success; 1 for a bad model, file or device; 2 for bad usage.
)";
}

}  // namespace rnnc::cli
