#include "runtime/cuda/stream_sink.h"

#include "runtime/cuda/kernels.h"

namespace rnnc::cuda {

template <class Queue>
void StreamSink::timed(std::string_view name, Details details, const Queue& queue) {
  const Stream stream = streams_.current();
  if (!means_.timer) return queue(stream);
  means_.timer->begin({trace::Group::Gpu, streams_.number(), std::string(name), 0, 0, {details.begin(), details.end()}},
                      stream);
  queue(stream);
  means_.timer->end(stream);
}

void StreamSink::launch(const plan::Launch& step, size_t kernel, int64_t blocks, std::span<void*> argumentAddresses) {
  timed(step.kernel, {{"blocks", blocks}, {"threads", step.threads}},
        [&](Stream stream) { cuda::launch(means_.functions[kernel], step, blocks, argumentAddresses, stream); });
}

void StreamSink::gemm(const plan::Gemm& step, int64_t rows, int64_t input, int64_t weights, int64_t result) {
  const Multiplier& multiplier = means_.multipliers[streams_.number()];
  timed(
      step.outer ? "outer" : "gemm", {{"rows", rows}, {"units", step.units}, {"depth", step.depth}},
      [&](Stream stream) { multiplier.blas->gemm(stream, multiplier.workspace, step, rows, input, weights, result); });
}

void StreamSink::clear(int64_t address, int64_t bytes) {
  timed("clear", {{"bytes", bytes}}, [&](Stream stream) {
    means_.gpu.fill(reinterpret_cast<void*>(address), DType::F32, 0, bytes / sizeof(float), stream);
  });
}

void StreamSink::replay(const plan::Replay& loop) {
  const Means direct{means_.gpu, means_.functions, {means_.multipliers[streams_.number()]}};
  const auto queue = [&](Stream stream) {
    CallStreams only(direct.gpu, stream);
    StreamSink sink(direct, only);
    loop.evaluate(sink);
  };
  // A graph cannot be launched into a capture.
  if (means_.graphs.empty() || means_.gpu.isCapturing(streams_.current())) return loop.evaluate(*this);
  timed("graph", {}, [&](Stream stream) {
    GraphCache& graphs = means_.graphs[loop.index()];
    if (!graphs.replay(means_.gpu, loop, direct.multipliers[0].workspace, stream, queue)) queue(stream);
  });
}

}  // namespace rnnc::cuda
