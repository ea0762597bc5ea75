include(../unit/device_tests.cmake)

add_executable(rnnc-codegen-test bad_integers_test.cpp chunks_test.cpp gpu_axes_test.cpp gpu_int8_test.cpp numbers_test.cpp
               overlap_test.cpp persistent_test.cpp scheduler_test.cpp source_test.cpp support.cpp)
target_link_libraries(rnnc-codegen-test PRIVATE rnnc_test_support rnnc_cuda_headers rnnc_random)
rnnc_precompile(rnnc-codegen-test <random> <gmock/gmock.h>)
target_compile_definitions(rnnc-codegen-test PRIVATE RNNC_INPUTS="${CMAKE_CURRENT_SOURCE_DIR}/Inputs")
rnnc_add_device_tests(codegen rnnc-codegen-test sm_90)

# sm_75 has no bf16 and no m16n8k16, so it takes other paths in the 16-bit precisions.
add_test(NAME codegen-gpusim-sm_75
         COMMAND gpusim --arch sm_75 $<TARGET_FILE:rnnc-codegen-test> --gtest_filter=CudaSource.*16*:CudaInt8.*Cublas)
set_tests_properties(codegen-gpusim-sm_75 PROPERTIES ENVIRONMENT RNNC_TEST_NEEDS_GPU=1)

# LLVM splits or joins vectors to suit this machine, so it can run the tiles that were chosen for another.
set(seed 1000)
foreach(vectors avx512 avx2 neon)
  add_test(NAME codegen-tiles-${vectors} COMMAND rnnc-random --device cpu --seed ${seed} --count 4 --verbose)
  set_tests_properties(codegen-tiles-${vectors} PROPERTIES ENVIRONMENT RNNC_CPU_VECTORS=${vectors})
  math(EXPR seed "${seed} + 100")
endforeach()

# Only with 32 registers do two gates share a division.
add_test(NAME codegen-gates-avx512 COMMAND rnnc-codegen-test --gtest_filter=CpuGates.*)
set_tests_properties(codegen-gates-avx512 PROPERTIES ENVIRONMENT RNNC_CPU_VECTORS=avx512)
