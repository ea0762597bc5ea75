set(RNNC_CUTLASS_INCLUDE_DIR "" CACHE PATH "The folder that holds cute/, for the simulator's tests")
find_path(GPUSIM_CCCL_INCLUDE_DIR cub/version.cuh HINTS ${RNNC_CUDA_INCLUDE_DIR} PATH_SUFFIXES cccl NO_DEFAULT_PATH)
find_file(GPUSIM_NVRTC NAMES libnvrtc.so.13 libnvrtc.so.12 HINTS ${RNNC_CUDA_LIB_DIR} NO_DEFAULT_PATH)
if(NOT GPUSIM_NVRTC)
  message(WARNING "NVRTC was not found, so the simulator's tests are skipped")
  return()
endif()

add_executable(gpusim_sample sample_program.cpp)
target_link_libraries(gpusim_sample PRIVATE rnnc_cuda_headers ${CMAKE_DL_LIBS})

add_executable(gpusim_tests architecture_test.cpp arithmetic_test.cpp causality_test.cpp cccl_test.cpp cluster_test.cpp
                            counts_test.cpp cublas_test.cpp cute_test.cpp driver_test.cpp execution_test.cpp
                            graph_test.cpp grid_test.cpp harness.cpp kernel_fault_test.cpp launcher_test.cpp
                            mbarrier_test.cpp race_test.cpp tag_test.cpp)
add_dependencies(gpusim_tests gpusim gpusim_sample)
# The host's results must be rounded like the device's. Optimising the tests would only slow their build.
target_compile_options(gpusim_tests PRIVATE -O0 -ffp-contract=off -fwrapv)
target_compile_definitions(gpusim_tests PRIVATE
  GPUSIM_LAUNCHER="$<TARGET_FILE:gpusim>" GPUSIM_SAMPLE="$<TARGET_FILE:gpusim_sample>"
  GPUSIM_CUDA_INCLUDE_DIR="${RNNC_CUDA_INCLUDE_DIR}" GPUSIM_CCCL_INCLUDE_DIR="${GPUSIM_CCCL_INCLUDE_DIR}"
  GPUSIM_CUTLASS_INCLUDE_DIR="${RNNC_CUTLASS_INCLUDE_DIR}")
target_link_libraries(gpusim_tests PRIVATE gpusim_cublas13 gpusim_cuda ${GPUSIM_NVRTC} nlohmann_json::nlohmann_json
                                           GTest::gmock GTest::gtest_main ${CMAKE_DL_LIBS})
rnnc_precompile(gpusim_tests <random> <gmock/gmock.h> <nlohmann/json.hpp>)

# NVRTC has another code generator from sm_100 on, and sm_75 lacks the most instructions.
add_test(NAME gpusim-sm_90 COMMAND gpusim --arch sm_90 $<TARGET_FILE:gpusim_tests>)
foreach(arch sm_75 sm_80 sm_120)
  add_test(NAME gpusim-${arch} COMMAND gpusim --arch ${arch} $<TARGET_FILE:gpusim_tests>
                                       --gtest_filter=Architecture.*:Arithmetic.*:Execution.*:Driver.*:Grid.*:Cluster.*)
endforeach()
