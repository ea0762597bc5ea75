#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <unordered_map>

#include "test/gpusim/base/fault.h"

namespace gpusim {

/// A number that no handle of any kind has had, so that a stale or mixed-up one is always found.
uintptr_t newHandleValue();

/// The live objects of one kind, by the opaque handles that the program holds.
template <class Handle, class Object>
class Handles {
 public:
  explicit Handles(std::string_view noun) : noun_(noun) {}

  Handle add(std::shared_ptr<Object> object) {
    const auto handle = reinterpret_cast<Handle>(newHandleValue());
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  bool contains(Handle handle) const { return objects_.contains(handle); }

  const std::shared_ptr<Object>& at(Handle handle) const {
    const auto found = objects_.find(handle);
    if (found != objects_.end()) return found->second;
    fail(CUDA_ERROR_INVALID_HANDLE, "{} is not a live {}", static_cast<const void*>(handle), noun_);
  }

  void remove(Handle handle) {
    at(handle);
    objects_.erase(handle);
  }

  void clear() { objects_.clear(); }

 private:
  std::string_view noun_;
  std::unordered_map<Handle, std::shared_ptr<Object>> objects_;
};

}  // namespace gpusim
