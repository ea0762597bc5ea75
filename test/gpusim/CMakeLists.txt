# The simulator: bin/gpusim, and the libraries in lib/gpusim that it puts in front of NVIDIA's.
# See docs/internals/gpusim.md.
include(CheckCXXSourceRuns)

# Device arithmetic must come out as written, and registers are read as several types.
set(gpusim_options -ffp-contract=off -fno-math-errno -fno-strict-aliasing -fwrapv -fno-semantic-interposition
                   $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>)
# Baseline x86-64 has no FMA instruction. The simulator runs where it is built.
check_cxx_source_runs("int main() { return !(__builtin_cpu_supports(\"avx2\") && __builtin_cpu_supports(\"fma\")); }"
                      GPUSIM_HOST_HAS_AVX2)
if(GPUSIM_HOST_HAS_AVX2)
  list(APPEND gpusim_options -march=x86-64-v3)
endif()

# Gives `target` a function that reports a fault, and returns `status`, for each name in `header` that it lacks.
function(gpusim_add_unsimulated target header prefix status)
  file(READ ${RNNC_CUDA_INCLUDE_DIR}/${header} text)
  string(REGEX MATCHALL "(API[ \n]+${prefix}[A-Z][A-Za-z0-9_]*)|( ${prefix}[A-Z][A-Za-z0-9]*_v[0-9]\n)" stubs "${text}")
  list(TRANSFORM stubs REPLACE "^(API)?[ \n]+([A-Za-z0-9_]+)\n?$" "GPUSIM_UNSIMULATED(\\2)")
  list(REMOVE_DUPLICATES stubs)
  list(JOIN stubs "\n" stubs)
  configure_file(base/unsimulated.cpp.in ${target}_unsimulated.cpp @ONLY)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${target}_unsimulated.cpp)
endfunction()

function(gpusim_add_library target name version)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SUFFIX .so.${version} VISIBILITY_INLINES_HIDDEN ON
                                             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/gpusim)
  target_compile_options(${target} PRIVATE ${gpusim_options})
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
  target_link_libraries(${target} PUBLIC rnnc_cuda_headers fmt::fmt)
endfunction()

gpusim_add_library(gpusim_cuda cuda 1
  base/arch.cpp base/floats.cpp base/journal.cpp
  ptx/cubin.cpp ptx/lexer.cpp ptx/parser.cpp ptx/syntax.cpp
  memory/buffer.cpp memory/device_memory.cpp memory/flags.cpp memory/history.cpp memory/ordering.cpp
  memory/race_checker.cpp memory/view.cpp
  exec/basic_blocks.cpp exec/block.cpp exec/cluster.cpp exec/executor.cpp exec/mbarrier.cpp exec/memory_port.cpp
  exec/pace.cpp exec/program.cpp exec/ranking.cpp exec/traffic.cpp exec/warp.cpp
  isa/address_ops.cpp isa/bit_ops.cpp isa/builtins.cpp isa/compare_ops.cpp isa/convert_ops.cpp isa/decoder.cpp
  isa/emitter.cpp isa/float_math.cpp isa/float_ops.cpp isa/half_ops.cpp isa/integer_ops.cpp isa/matrix_ops.cpp
  isa/mbarrier_ops.cpp isa/memory_ops.cpp isa/names.cpp isa/register_allocation.cpp isa/register_uses.cpp
  isa/sync_ops.cpp isa/translate.cpp
  driver/captures.cpp driver/device.cpp driver/device_api.cpp driver/error_api.cpp driver/graph.cpp driver/graph_api.cpp
  driver/launch_api.cpp driver/memory_api.cpp driver/module.cpp driver/module_api.cpp driver/stream_api.cpp
  driver/streams.cpp
  cublas/gemm.cpp)
target_link_libraries(gpusim_cuda PRIVATE nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
rnnc_precompile(gpusim_cuda)
gpusim_add_unsimulated(gpusim_cuda cuda.h cu "801 /* CUDA_ERROR_NOT_SUPPORTED */")

foreach(major 12 13)
  gpusim_add_library(gpusim_cublas${major} cublas ${major} cublas/cublas_api.cpp)
  target_compile_definitions(gpusim_cublas${major} PRIVATE GPUSIM_CUBLAS_MAJOR=${major})
  target_link_libraries(gpusim_cublas${major} PRIVATE gpusim_cuda)
  gpusim_add_unsimulated(gpusim_cublas${major} cublas_api.h cublas "15 /* CUBLAS_STATUS_NOT_SUPPORTED */")
endforeach()

add_executable(gpusim launcher.cpp base/arch.cpp)
target_link_libraries(gpusim PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
add_dependencies(gpusim gpusim_cuda gpusim_cublas12 gpusim_cublas13)

add_subdirectory(tests)
