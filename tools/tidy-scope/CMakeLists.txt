# Only `tools/dev lint` builds this, once it has installed clang's headers. clang-tidy supplies the symbols.
add_library(rnnc_tidy_scope MODULE EXCLUDE_FROM_ALL scope.cpp)
target_include_directories(rnnc_tidy_scope SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_compile_options(rnnc_tidy_scope PRIVATE -O0)
