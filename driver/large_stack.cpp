#include "driver/large_stack.h"

#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <csetjmp>
#include <cstring>
#include <exception>
#include <mutex>
#include <new>

#include "llvm/Support/ErrorHandling.h"
#include "support/text.h"

namespace rnnc {
namespace {

// The deepest recursion is split-tasks', which takes about 450 bytes for each of the front end's 200,000 terms.
constexpr size_t kStackBytes = 128 << 20;
// What glibc maps to make a thread's heap. Without that, each allocation would take a page.
constexpr size_t kHeapBytes = 128 << 20;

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

struct Task {
  llvm::function_ref<void()> work;
  std::exception_ptr error = nullptr;
  bool ranOutOfMemory = false;
};

void* perform(void* argument) {
  Task& task = *static_cast<Task*>(argument);
  std::jmp_buf start;
  escape = &start;
  if (setjmp(start) == 0) {
    try {
      task.work();
    } catch (...) {
      task.error = std::current_exception();
    }
  } else {
    task.ranOutOfMemory = true;
  }
  escape = nullptr;
  return nullptr;
}

void requireAddressSpace() {
  constexpr size_t kBytes = kStackBytes + kHeapBytes;
  void* const room = mmap(nullptr, kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) {
    fail("out of memory: compiling needs {} MiB of free address space; raise the limit of 'ulimit -v'", kBytes >> 20);
  }
  munmap(room, kBytes);
}

}  // namespace

void runOnLargeStack(llvm::function_ref<void()> work) {
  requireAddressSpace();
  const AllocationWatch watch;
  Task task{work};
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_t thread = {};
  const int status = pthread_create(&thread, &attributes, perform, &task);
  pthread_attr_destroy(&attributes);
  if (status != 0) {
    fail("cannot start the compiler's thread, which has a stack of {} MiB: {}", kStackBytes >> 20,
         std::strerror(status));
  }
  // The stack that this frees leaves room to report any error.
  pthread_join(thread, nullptr);
  if (task.ranOutOfMemory) fail("out of memory while compiling; raise any limit of 'ulimit -v'");
  if (task.error) std::rethrow_exception(task.error);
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
