# The fuzzers. test/fuzz/run builds them in a folder of their own, with RNNC_FUZZ on.
option(RNNC_FUZZ "Define the fuzzers, which need clang and its run-time libraries" OFF)

if(NOT RNNC_FUZZ)
  # Nothing builds these. They give the linter its commands.
  add_library(rnnc_fuzz_plain OBJECT EXCLUDE_FROM_ALL fuzz_npz.cpp fuzz_plan.cpp fuzz_safetensors.cpp
              protobuf_mutator.cpp)
  add_library(rnnc_fuzz_mlir OBJECT EXCLUDE_FROM_ALL fuzz_onnx.cpp fuzz_source.cpp)
  target_include_directories(rnnc_fuzz_plain SYSTEM PRIVATE ${RNNC_PROTOZERO_INCLUDE_DIR})
  target_link_libraries(rnnc_fuzz_plain PRIVATE fmt::fmt)
  target_link_libraries(rnnc_fuzz_mlir PRIVATE rnnc_mlir)
  target_precompile_headers(rnnc_fuzz_mlir REUSE_FROM rnnc_pch)
  return()
endif()

# The library's own assertions find an index that is past the size but within the allocation.
add_compile_options(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -fsanitize=fuzzer-no-link,address,undefined
                    -fno-sanitize=vptr,function -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined LINKER:--gc-sections)
include_directories(SYSTEM ${RNNC_PROTOZERO_INCLUDE_DIR})
link_libraries(fmt::fmt)

# add_instrumented(NAME PATTERN...) is a library of the project's sources that match.
function(add_instrumented name)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${name} STATIC ${sources})
endfunction()

add_instrumented(fuzz_files support/abi/specs.cpp support/files.cpp support/signal_hold.cpp support/tensors/*.cpp
                 support/text.cpp)
target_link_libraries(fuzz_files PRIVATE nlohmann_json::nlohmann_json ${RNNC_MINIZIP} z)
add_instrumented(fuzz_plan runtime/core/*plan*.cpp support/abi/plan*.cpp)
target_link_libraries(fuzz_plan PRIVATE fuzz_files)
add_instrumented(fuzz_frontend frontend/*.cpp)
target_link_libraries(fuzz_frontend PUBLIC rnnc_rnn)
target_precompile_headers(fuzz_frontend PRIVATE ${PROJECT_SOURCE_DIR}/ir/mlir.h)
add_instrumented(fuzz_onnx frontend/onnx/*.cpp support/param_names.cpp)
target_link_libraries(fuzz_onnx PRIVATE fuzz_files)

function(add_fuzzer name)
  add_executable(fuzz-${name} fuzz_${name}.cpp)
  target_link_libraries(fuzz-${name} PRIVATE ${ARGN})
endfunction()

add_fuzzer(safetensors fuzz_files)
add_fuzzer(npz fuzz_files)
add_fuzzer(plan fuzz_plan)
add_fuzzer(source fuzz_frontend)
add_fuzzer(onnx fuzz_onnx fuzz_frontend)
target_sources(fuzz-onnx PRIVATE protobuf_mutator.cpp)
set_source_files_properties(protobuf_mutator.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
