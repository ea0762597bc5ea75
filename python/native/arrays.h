// Python's arrays as the runtime's views, by DLPack.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <string_view>

#include "runtime/core/platform.h"

namespace rnnc::python {

namespace nb = nanobind;

/// A view of the caller's array, or of a dense copy if the array is strided or has another type. It keeps that alive.
class ImportedArray {
 public:
  /// `name` is for errors. Work that is pending on a GPU array is ordered before the default stream's.
  ImportedArray(nb::handle object, std::string_view name);

  ConstView view() const;
  /// Which GPU holds it, if one does.
  int ordinal() const { return array_.device_id(); }

 private:
  bool tryImport(nb::handle object);

  nb::ndarray<nb::ro> array_;
};

/// NumPy arrays by name, which take over the tensors' memory.
nb::dict toNumpy(Tensors tensors);

/// An array, not yet filled.
struct FreshArray {
  nb::object object;
  View view;
};

/// Makes the arrays that calls return.
class ArrayMaker {
 public:
  ArrayMaker();

  /// A NumPy array.
  FreshArray onHost(const Shape& shape, DType dtype) const;
  /// An object with __dlpack__. `ordinal` is the GPU's.
  static FreshArray onDevice(const Shape& shape, DType dtype, const Platform& platform, int ordinal);
  /// `result` as an array of the same library as `like`, without a copy.
  nb::object adopt(nb::object result, nb::handle like) const;

 private:
  nb::object empty_, float32_, int64_, ndarray_;
};

}  // namespace rnnc::python
