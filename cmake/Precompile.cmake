# rnnc_precompile(TARGET [HEADER...]) precompiles the standard headers that most files use, and any others that are
# named. Reading them is about half the work of compiling or linting a file, so it pays from about six files on.
function(rnnc_precompile target)
  set(standard algorithm array cmath filesystem functional map memory mutex numeric optional set span string thread
               unordered_map variant vector)
  list(TRANSFORM standard REPLACE ".+" "<\\0>")
  target_precompile_headers(${target} PRIVATE ${standard} <fmt/format.h> ${ARGN})
  # With a time stamp in it, ccache would never find a user of the header again.
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    target_compile_options(${target} PRIVATE "SHELL:-Xclang -fno-pch-timestamp")
  endif()
endfunction()
