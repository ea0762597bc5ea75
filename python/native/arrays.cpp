#include "python/native/arrays.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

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

void importNumpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

ImportedArray::ImportedArray(nb::handle object, std::string_view name) : object_(nb::borrow(object)) {
  if (!tryNumpy(object) && !tryDlpack(object, name) && !tryDlpack(helper("dense_copy")(object, name), name)) {
    fail("{} is neither in the host's memory nor on a CUDA GPU", quote(name));
  }
}

bool ImportedArray::tryNumpy(nb::handle object) {
  if (!PyArray_CheckExact(object.ptr())) return false;
  auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
  const int type = PyArray_TYPE(array);
  const size_t rank = PyArray_NDIM(array);
  if ((type != NPY_FLOAT32 && type != NPY_INT64) || !PyArray_ISCARRAY_RO(array) || rank > Shape::kMaxRank) return false;
  view_ = {PyArray_DATA(array), type == NPY_FLOAT32 ? DType::F32 : DType::I64,
           std::span<const int64_t>(PyArray_DIMS(array), rank)};
  return true;
}

bool ImportedArray::tryDlpack(nb::handle object, std::string_view name) {
  nb::ndarray<nb::ro>& array = exported_;
  if (object.is_none() || !nb::try_cast(object, array, false)) return false;
  if (array.dtype() != nb::dtype<float>() && array.dtype() != nb::dtype<int64_t>()) return false;
  if (!isDense(array) || isMoreThanItsMemory(object)) return false;
  if (!array.data() && array.size() > 0) return false;  // PyTorch has zeros with no memory.
  if (array.ndim() > Shape::kMaxRank) fail("{} has {} axes, far more than a model takes", quote(name), array.ndim());
  view_ = {array.data(), array.dtype() == nb::dtype<float>() ? DType::F32 : DType::I64,
           std::span(array.shape_ptr(), array.ndim()), isOnGpu(array) ? Memory::Device : Memory::Host};
  if (!isOnGpu(array)) return isOnHost(array);
  // Only a producer that is told the consumer's stream must order its own work before it.
  if (nb::hasattr(object, "detach")) {
    object.attr("detach")().attr("__dlpack__")(nb::arg("stream") = kLegacyDefaultStream);
  } else if (nb::hasattr(object, "__dlpack__")) {
    object.attr("__dlpack__")(nb::arg("stream") = kLegacyDefaultStream);
  }
  return true;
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

FreshArray makeOnHost(const Shape& shape, DType dtype) {
  nb::object array = nb::steal(
      PyArray_SimpleNew(static_cast<int>(shape.rank()), shape.begin(), dtype == DType::F32 ? NPY_FLOAT32 : NPY_INT64));
  if (!array.is_valid()) throw nb::python_error();
  const View view(PyArray_DATA(reinterpret_cast<PyArrayObject*>(array.ptr())), dtype, shape);
  return {std::move(array), view};
}

FreshArray makeOnDevice(const Shape& shape, DType dtype, const Platform& platform, int ordinal) {
  auto buffer = std::make_unique<Buffer>(platform.allocate(shape.elements() * elementBytes(dtype)));
  const View view(buffer->get(), dtype, shape, Memory::Device);
  const nb::capsule owner(buffer.release(), [](void* owned) noexcept { delete static_cast<Buffer*>(owned); });
  const std::vector<size_t> dimensions(shape.begin(), shape.end());
  const nb::ndarray<nb::array_api> array(view.data, dimensions.size(), dimensions.data(), owner, nullptr,
                                         toDlpack(dtype), nb::device::cuda::value, ordinal);
  return {nb::cast(array, nb::rv_policy::reference), view};
}

nb::object adopt(nb::object result, nb::handle like) {
  return PyArray_CheckExact(like.ptr()) ? std::move(result) : helper("adopt")(result, like);
}

}  // namespace rnnc::python
