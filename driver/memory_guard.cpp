#include "driver/memory_guard.h"

#include <sys/mman.h>

#include <atomic>
#include <csetjmp>
#include <exception>
#include <future>
#include <mutex>
#include <new>

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/ErrorHandling.h"
#include "support/text.h"

namespace rnnc {
namespace {

// A thread's usual stack, and what glibc maps to make its heap. Without that, each allocation would take a page.
constexpr size_t kThreadBytes = (8 + 128) << 20;
// Held back during the work, so that there is room to report its failure.
constexpr size_t kReserveBytes = 8 << 20;

thread_local std::jmp_buf* escape = nullptr;

/// While one lives, an allocation that fails on a compiler's thread takes that thread's `escape`. LLVM is built without
/// exceptions: it would abort, or leave its data in a state that no destructor can take.
class AllocationWatch {
 public:
  AllocationWatch() {
    static std::once_flag installed;
    std::call_once(installed, [] {
      llvm::install_bad_alloc_error_handler([](void*, const char*, bool) {
        if (escape) std::longjmp(*escape, 1);
        throw std::bad_alloc();
      });
    });
    const std::lock_guard lock(mutex);
    if (watches++ == 0) hostHandler = std::set_new_handler(onFailure);
  }
  AllocationWatch(const AllocationWatch&) = delete;

  ~AllocationWatch() {
    const std::lock_guard lock(mutex);
    if (--watches == 0 && std::get_new_handler() == onFailure) std::set_new_handler(hostHandler);
  }

 private:
  static void onFailure() {
    if (escape) std::longjmp(*escape, 1);
    const std::new_handler handler = hostHandler;
    if (!handler) throw std::bad_alloc();
    handler();
  }

  static inline std::mutex mutex;
  static inline int watches = 0;
  static inline std::atomic<std::new_handler> hostHandler = nullptr;
};

/// Takes address space, but no memory.
auto reserve(size_t bytes) {
  void* const address = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) {
    fail("out of memory: compiling needs {} MiB of free address space; raise the limit of 'ulimit -v'",
         (kThreadBytes + kReserveBytes) >> 20);
  }
  return llvm::scope_exit([=] { munmap(address, bytes); });
}

/// False if the work was abandoned.
bool perform(llvm::function_ref<void()> work) {
  std::jmp_buf start;
  escape = &start;
  const llvm::scope_exit disarm([] { escape = nullptr; });
  if (setjmp(start) != 0) return false;
  work();
  return true;
}

}  // namespace

void runWithMemoryGuard(llvm::function_ref<void()> work) {
  {
    const auto held = reserve(kReserveBytes);
    reserve(kThreadBytes);
    const AllocationWatch watch;
    std::future<bool> finished;
    try {
      finished = std::async(std::launch::async, perform, work);
    } catch (const std::system_error& error) {
      fail("cannot start the compiler's thread: {}", error.what());
    }
    if (finished.get()) return;
  }
  fail("out of memory while compiling; raise any limit of 'ulimit -v'");
}

}  // namespace rnnc

// MLIR uses what malloc returns without looking at it. So the linker sends its calls here.
// NOLINTBEGIN(*-reserved-identifier, readability-identifier-naming)
extern "C" void* __real_malloc(size_t bytes);

extern "C" __attribute__((visibility("hidden"))) void* __wrap_malloc(size_t bytes) {
  void* const memory = __real_malloc(bytes);
  if (!memory && rnnc::escape) std::longjmp(*rnnc::escape, 1);
  return memory;
}
// NOLINTEND(*-reserved-identifier, readability-identifier-naming)
