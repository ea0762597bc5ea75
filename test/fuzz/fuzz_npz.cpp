// The input is an archive, or one array of it: a checksum keeps nearly all mutations of an archive from its arrays.
#include <utility>

#include "support/tensors/npy.h"
#include "test/fuzz/harness.h"

namespace {

std::string savedAgain(std::string_view array) {
  const rnnc::Tensor tensor = rnnc::readNpy(array.size(), [&](size_t count) {
    if (count > array.size()) finding("it reads past the end");
    return std::string(std::exchange(array, array.substr(count)).substr(0, count));
  });
  const rnnc::ConstView view = tensor;
  return rnnc::npyHeader(view).append(static_cast<const char*>(view.data), view.bytes());
}

}  // namespace

void fuzzOne(std::string_view input) {
  if (!input.starts_with("\x93NUMPY")) {
    rnnc::loadTensors(scratchFile("tensors.npz", input));
    return;
  }
  const std::string saved = savedAgain(input);
  if (mustSucceed([&] { return savedAgain(saved); }) != saved) finding("the array changes when saved");
}
