#include "python/native/arrays.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define NPY_TARGET_VERSION NPY_1_22_API_VERSION
#include <numpy/arrayobject.h>

#include <cstdlib>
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

int numpyType(DType dtype) { return dtype == DType::F32 ? NPY_FLOAT32 : NPY_INT64; }

PyArrayObject* asArray(nb::handle object) { return reinterpret_cast<PyArrayObject*>(object.ptr()); }

bool holds(const PyArrayObject* array, const Shape& shape, int type) {
  // Given a predicate, this is a loop in place of a call of memcmp.
  return PyArray_TYPE(array) == type && std::ranges::equal(std::span(PyArray_DIMS(array), PyArray_NDIM(array)), shape,
                                                           [](int64_t a, int64_t b) { return a == b; });
}

/// NumPy aligns only to 16 bytes, so that half of the vectors of a state would straddle two cache lines.
nb::object alignedArray(const Shape& shape, int type) {
  static PyDataMem_Handler handler{
      "rnnc",
      1,
      {nullptr, [](void*, size_t bytes) { return std::aligned_alloc(kBufferAlignment, alignBuffer(bytes)); },
       [](void*, size_t count, size_t bytes) { return std::calloc(count, bytes); },
       [](void*, void* data, size_t bytes) { return std::realloc(data, bytes); },
       [](void*, void* data, size_t) { std::free(data); }}};
  static const nb::handle aligned = nb::capsule(&handler, "mem_handler").release();
  const nb::object usual = nb::steal(PyDataMem_SetHandler(aligned.ptr()));
  if (!usual.is_valid()) throw nb::python_error();
  nb::object array = nb::steal(PyArray_SimpleNew(static_cast<int>(shape.rank()), shape.begin(), type));
  const nb::error_scope failure;
  Py_XDECREF(PyDataMem_SetHandler(usual.ptr()));
  return array;
}

/// Whether no one else can reach the array, and its last owner left it as it was made.
bool isAsNew(nb::handle object, const Shape& shape, int type) {
  const PyArrayObject* array = asArray(object);
  constexpr int kFlags = NPY_ARRAY_CARRAY | NPY_ARRAY_OWNDATA;
  return Py_REFCNT(object.ptr()) == 1 && !reinterpret_cast<const PyArrayObject_fields*>(array)->weakreflist &&
         PyArray_CHKFLAGS(array, kFlags) && PyArray_ISNOTSWAPPED(array) && holds(array, shape, type);
}

}  // namespace

void importNumpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

std::optional<ConstView> numpyView(nb::handle object) {
  if (!isNumpy(object)) return std::nullopt;
  const PyArrayObject* array = asArray(object);
  const int type = PyArray_TYPE(array);
  const size_t rank = PyArray_NDIM(array);
  if ((type != NPY_FLOAT32 && type != NPY_INT64) || !PyArray_ISCARRAY_RO(array) || rank > Shape::kMaxRank) {
    return std::nullopt;
  }
  return ConstView(PyArray_DATA(array), type == NPY_FLOAT32 ? DType::F32 : DType::I64,
                   std::span<const int64_t>(PyArray_DIMS(array), rank));
}

const void* numpyData(nb::handle object, const Shape& shape, DType dtype) {
  const PyArrayObject* array = asArray(object);
  const bool fits = isNumpy(object) && PyArray_ISCARRAY_RO(array) && holds(array, shape, numpyType(dtype));
  return fits ? PyArray_DATA(array) : nullptr;
}

ImportedArray::ImportedArray(nb::handle object, std::string_view name) : object_(nb::borrow(object)) {
  if (const std::optional<ConstView> view = numpyView(object)) {
    view_ = *view;
  } else if (!tryDlpack(object, name) && !tryDlpack(helper("dense_copy")(object, name), name)) {
    fail("{} is neither in the host's memory nor on a CUDA GPU", quote(name));
  }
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

nb::object toNumpy(Tensor tensor) {
  auto* kept = new Tensor(std::move(tensor));
  nb::capsule owner(kept, [](void* owned) noexcept { delete static_cast<Tensor*>(owned); });
  const View view = *kept;
  const nb::object array = nb::steal(PyArray_SimpleNewFromData(static_cast<int>(view.shape.rank()), view.shape.begin(),
                                                               numpyType(view.dtype), view.data));
  if (!array.is_valid() || PyArray_SetBaseObject(asArray(array), owner.release().ptr()) < 0) throw nb::python_error();
  return array;
}

nb::dict toNumpy(Tensors tensors) {
  nb::dict arrays;
  for (auto& [name, tensor] : tensors) arrays[toPython(name)] = toNumpy(std::move(tensor));
  return arrays;
}

FreshArray RecycledArrays::make(size_t place, const Shape& shape, DType dtype) {
  constexpr int64_t kMostElements = 1 << 15;
  const int type = numpyType(dtype);
  const auto fresh = [&](const nb::object& array) {
    return FreshArray{array, {PyArray_DATA(asArray(array)), dtype, shape}};
  };
  if (place >= kept_.size()) kept_.resize(place + 1);
  for (const nb::object& array : kept_[place]) {
    if (array.is_valid() && isAsNew(array, shape, type)) return fresh(array);
  }
  const bool isKept = shape.elements() <= kMostElements;
  // Past the first two, the caller is keeping them, and aligning each would cost more than it saves.
  const bool isAligned = isKept && !kept_[place][1].is_valid();
  const nb::object array = isAligned
                               ? alignedArray(shape, type)
                               : nb::steal(PyArray_SimpleNew(static_cast<int>(shape.rank()), shape.begin(), type));
  if (!array.is_valid()) throw nb::python_error();
  if (!isKept) return fresh(array);
  // Freeing an array can run Python code, which may make another call. So that comes last.
  const nb::object oldest = std::exchange(kept_[place][1], std::exchange(kept_[place][0], array));
  return fresh(array);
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

nb::object adopt(nb::handle result, nb::handle like) { return helper("adopt")(result, like); }

bool isNumpy(nb::handle object) { return PyArray_CheckExact(object.ptr()); }

bool mayHoldBools(nb::handle object) { return !isNumpy(object) || PyArray_ISBOOL(asArray(object)); }

nb::str toPython(std::string_view name) {
  PyObject* text = PyUnicode_DecodeUTF8(std::string(name).c_str(), std::ssize(name), "replace");
  return text ? nb::steal<nb::str>(text) : throw nb::python_error();
}

}  // namespace rnnc::python
