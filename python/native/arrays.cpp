#include "python/native/arrays.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <memory>
#include <vector>

#include "support/abi/specs.h"
#include "support/text.h"

namespace rnnc::python {
namespace {

/// How DLPack names CUDA's default stream.
constexpr int kLegacyDefaultStream = 1;

nb::object helper(const char* name) { return nb::module_::import_("rnnc._arrays").attr(name); }

bool isOnGpu(const nb::ndarray<nb::ro>& array) {
  return array.device_type() == nb::device::cuda::value || array.device_type() == nb::device::cuda_managed::value;
}

bool isOnHost(const nb::ndarray<nb::ro>& array) {
  return array.device_type() == nb::device::cpu::value || array.device_type() == nb::device::cuda_host::value;
}

nb::dlpack::dtype toDlpack(DType dtype) { return dtype == DType::F32 ? nb::dtype<float>() : nb::dtype<int64_t>(); }

bool isDense(const nb::ndarray<nb::ro>& array) {
  int64_t expected = 1;
  for (size_t axis = array.ndim(); axis-- > 0; expected *= array.shape_ptr()[axis]) {
    if (array.shape(axis) != 1 && array.stride(axis) != expected) return array.size() == 0;
  }
  return true;
}

/// DLPack knows nothing of PyTorch's lazily negated views, or of NumPy's masks.
bool isMoreThanItsMemory(nb::handle object) {
  if (Py_TYPE(object.ptr())->tp_name == std::string_view("numpy.ndarray")) return false;
  if (PyObject_CheckBuffer(object.ptr())) return nb::hasattr(object, "mask");
  return nb::hasattr(object, "is_neg") && nb::bool_(object.attr("is_neg")());
}

}  // namespace

ImportedArray::ImportedArray(nb::handle object, std::string_view name) {
  if (!tryImport(object) && !tryImport(helper("dense_copy")(object, name))) {
    fail("{} is neither in the host's memory nor on a CUDA GPU", quote(name));
  }
  if (array_.ndim() > Shape::kMaxRank) fail("{} has {} axes, far more than a model takes", quote(name), array_.ndim());
}

bool ImportedArray::tryImport(nb::handle object) {
  if (object.is_none() || !nb::try_cast(object, array_, false)) return false;
  if (array_.dtype() != nb::dtype<float>() && array_.dtype() != nb::dtype<int64_t>()) return false;
  if (!isDense(array_) || isMoreThanItsMemory(object)) return false;
  if (!array_.data() && array_.size() > 0) return false;  // PyTorch has zeros with no memory.
  if (!isOnGpu(array_)) return isOnHost(array_);
  // Only a producer that is told the consumer's stream must order its own work before it.
  if (nb::hasattr(object, "detach")) {
    object.attr("detach")().attr("__dlpack__")(nb::arg("stream") = kLegacyDefaultStream);
  } else if (nb::hasattr(object, "__dlpack__")) {
    object.attr("__dlpack__")(nb::arg("stream") = kLegacyDefaultStream);
  }
  return true;
}

ConstView ImportedArray::view() const {
  return {array_.data(), array_.dtype() == nb::dtype<float>() ? DType::F32 : DType::I64,
          std::span(array_.shape_ptr(), array_.ndim()), isOnGpu(array_) ? Memory::Device : Memory::Host};
}

nb::dict toNumpy(Tensors tensors) {
  nb::dict arrays;
  for (auto& [name, tensor] : tensors) {
    auto* kept = new Tensor(std::move(tensor));
    const nb::capsule owner(kept, [](void* owned) noexcept { delete static_cast<Tensor*>(owned); });
    const View view = *kept;
    const std::vector<size_t> shape(view.shape.begin(), view.shape.end());
    arrays[nb::cast(name)] =
        nb::ndarray<nb::numpy>(view.data, shape.size(), shape.data(), owner, nullptr, toDlpack(view.dtype));
  }
  return arrays;
}

ArrayMaker::ArrayMaker() {
  const nb::module_ numpy = nb::module_::import_("numpy");
  empty_ = numpy.attr("empty");
  float32_ = numpy.attr("dtype")("float32");
  int64_ = numpy.attr("dtype")("int64");
  ndarray_ = numpy.attr("ndarray");
}

FreshArray ArrayMaker::onHost(const Shape& shape, DType dtype) const {
  nb::list dimensions;
  for (int64_t dimension : shape) dimensions.append(dimension);
  nb::object array = empty_(dimensions, dtype == DType::F32 ? float32_ : int64_);
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_WRITABLE) != 0) throw nb::python_error();
  const View view(buffer.buf, dtype, shape);
  PyBuffer_Release(&buffer);
  return {std::move(array), view};
}

FreshArray ArrayMaker::onDevice(const Shape& shape, DType dtype, const Platform& platform, int ordinal) {
  auto buffer = std::make_unique<Buffer>(platform.allocate(shape.elements() * elementBytes(dtype)));
  const View view(buffer->get(), dtype, shape, Memory::Device);
  const nb::capsule owner(buffer.release(), [](void* owned) noexcept { delete static_cast<Buffer*>(owned); });
  const std::vector<size_t> dimensions(shape.begin(), shape.end());
  const nb::ndarray<nb::array_api> array(view.data, dimensions.size(), dimensions.data(), owner, nullptr,
                                         toDlpack(dtype), nb::device::cuda::value, ordinal);
  return {nb::cast(array, nb::rv_policy::reference), view};
}

nb::object ArrayMaker::adopt(nb::object result, nb::handle like) const {
  return like.type().is(ndarray_) ? std::move(result) : helper("adopt")(result, like);
}

}  // namespace rnnc::python
