add_library(rnnc_test_support OBJECT support.cpp)
target_link_libraries(rnnc_test_support PUBLIC rnnc::runtime GTest::gmock)
target_compile_options(rnnc_test_support PUBLIC -O0)

# rnnc_add_device_tests(NAME PROGRAM [ARCH...]) runs a GoogleTest program. Its GPU cases, which have "Cuda" or "cuda" in
# their names, run on gpusim for each ARCH, and on a real GPU if there is one.
function(rnnc_add_device_tests name program)
  set(gpu_cases *Cuda*:*cuda*)
  add_test(NAME ${name} COMMAND ${program} --gtest_filter=-${gpu_cases})
  add_test(NAME ${name}-real-gpu COMMAND ${program} --gtest_filter=${gpu_cases})
  set_tests_properties(${name}-real-gpu PROPERTIES SKIP_REGULAR_EXPRESSION "\\[  PASSED  \\] 0 tests\\.\n\\[  SKIPPED")
  foreach(arch IN LISTS ARGN)
    add_test(NAME ${name}-gpusim-${arch}
             COMMAND ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/gpusim --arch ${arch} $<TARGET_FILE:${program}>
                     --gtest_filter=${gpu_cases})
    set_tests_properties(${name}-gpusim-${arch} PROPERTIES ENVIRONMENT RNNC_TEST_NEEDS_GPU=1)
  endforeach()
endfunction()

add_executable(rnnc-runtime-test binding_test.cpp cache_test.cpp cuda_test.cpp files_test.cpp plan_test.cpp
               session_test.cpp threads_test.cpp toy_model.cpp)
target_link_libraries(rnnc-runtime-test PRIVATE rnnc_test_support rnnc_cuda_headers)
rnnc_add_device_tests(runtime rnnc-runtime-test sm_75 sm_90)
