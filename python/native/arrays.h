// Python's arrays as the runtime's views: NumPy's by its C API, which is ten times as quick, and all others by DLPack.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "runtime/core/platform.h"

namespace rnnc::python {

namespace nb = nanobind;

/// Must come before all else here.
void importNumpy();

/// Of a NumPy array that the runtime can read where it lies.
std::optional<ConstView> numpyView(nb::handle object);
/// The address of such an array if it has this shape and type, and else null.
const void* numpyData(nb::handle object, const Shape& shape, DType dtype);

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
  bool tryDlpack(nb::handle object, std::string_view name);

  nb::object object_;
  nb::ndarray<nb::ro> exported_;
  ConstView view_{nullptr, DType::F32, {}};
};

/// NumPy arrays by name, which take over the tensors' memory.
nb::dict toNumpy(Tensors tensors);
nb::object toNumpy(Tensor tensor);

/// An array, not yet filled.
struct FreshArray {
  nb::object object;
  View view;
};

/// Makes the NumPy arrays that calls return. A small one that its caller has dropped serves again, as a stream's
/// states do, since making and freeing many costs more than a short call. The GIL guards it.
class RecycledArrays {
 public:
  /// `place` numbers the results of a call.
  FreshArray make(size_t place, const Shape& shape, DType dtype);

 private:
  /// A call reads the last call's states, so it can take only those before.
  std::vector<std::array<nb::object, 2>> kept_;
};

/// An object with __dlpack__. `ordinal` is the GPU's.
FreshArray makeOnDevice(const Shape& shape, DType dtype, const Platform& platform, int ordinal);
/// `result` as an array of the same library as `like`, without a copy.
nb::object adopt(nb::handle result, nb::handle like);
/// And of no subclass.
bool isNumpy(nb::handle object);
/// False only for a NumPy array of another type.
bool mayHoldBools(nb::handle object);
/// A name from a file may be any bytes.
nb::str toPython(std::string_view name);

}  // namespace rnnc::python
