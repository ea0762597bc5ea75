// Python's arrays as the runtime's views: NumPy's by its C API, which is ten times as quick, and all others by DLPack.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <string_view>

#include "runtime/core/platform.h"

namespace rnnc::python {

namespace nb = nanobind;

/// Must come before all else here.
void importNumpy();

/// A view of the caller's array, or of a dense copy if the array is strided or has another type. It keeps that alive.
class ImportedArray {
 public:
  /// `name` is for errors. Work that is pending on a GPU array is ordered before the default stream's.
  ImportedArray(nb::handle object, std::string_view name);

  const ConstView& view() const { return view_; }
  /// Which GPU holds it, if one does.
  int ordinal() const { return exported_.is_valid() ? exported_.device_id() : 0; }
  /// What the caller gave.
  nb::handle object() const { return object_; }

 private:
  bool tryNumpy(nb::handle object);
  bool tryDlpack(nb::handle object, std::string_view name);

  nb::object object_;
  nb::ndarray<nb::ro> exported_;
  ConstView view_{nullptr, DType::F32, {}};
};

/// NumPy arrays by name, which take over the tensors' memory.
nb::dict toNumpy(Tensors tensors);

/// An array, not yet filled.
struct FreshArray {
  nb::object object;
  View view;
};

/// A NumPy array.
FreshArray makeOnHost(const Shape& shape, DType dtype);
/// An object with __dlpack__. `ordinal` is the GPU's.
FreshArray makeOnDevice(const Shape& shape, DType dtype, const Platform& platform, int ordinal);
/// `result` as an array of the same library as `like`, without a copy.
nb::object adopt(nb::object result, nb::handle like);

}  // namespace rnnc::python
