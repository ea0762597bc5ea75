// What the unit tests and the command's tests share. Linking it also gives a main() that isolates the disk cache.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "rnnc/rnnc.h"

/// The statement throws rnnc::Error, with `text` in its message.
#define EXPECT_ERROR(statement, text) EXPECT_THAT(::rnnc::test::errorOf([&] { statement; }), ::testing::HasSubstr(text))

/// Skips the test if there is no GPU; fails it if the test run was promised one.
#define REQUIRE_GPU() \
  if (const std::string why = ::rnnc::test::whyNoGpu(); !why.empty()) GTEST_SKIP() << why

namespace rnnc::test {

std::string errorOf(const std::function<void()>& action);
std::string whyNoGpu();

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
  /// Makes the folders that `name` needs.
  std::filesystem::path write(const std::string& name, const std::string& bytes) const;
  std::string read(const std::string& name) const;
  /// Sorted.
  std::vector<std::string> names() const;

 private:
  std::filesystem::path path_;
};

/// Sets or unsets an environment variable while it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::optional<std::string>& value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  const char* name_;
  std::optional<std::string> old_;
};

/// Whether `action` returns true in a forked child, within a minute.
bool succeedsInChild(const std::function<bool()>& action);

/// How often this thread has called operator new.
size_t allocationCount();

std::vector<float> floatsOf(const Tensor& tensor);

/// The names, shapes and bits of tensors, as text that tests can compare.
std::string dump(const Tensors& tensors);

}  // namespace rnnc::test
