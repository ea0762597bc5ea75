include(device_tests.cmake)

add_library(rnnc_test_support OBJECT support.cpp)
target_link_libraries(rnnc_test_support PUBLIC rnnc::runtime GTest::gmock)
target_compile_options(rnnc_test_support PUBLIC -O0)

# A test that includes the compiler goes in rnnc-api-test. The others show that the runtime links without it.
file(GLOB runtime_tests CONFIGURE_DEPENDS *_test.cpp)
foreach(test IN LISTS runtime_tests)
  file(STRINGS ${test} includes REGEX "^#include \".*(rnnc/(compile|rnnc|object)|model_support)\\.h\"")
  if(includes)
    list(APPEND api_tests ${test})
  endif()
endforeach()
list(REMOVE_ITEM runtime_tests ${api_tests})

add_executable(rnnc-runtime-test ${runtime_tests} chain_model.cpp toy_model.cpp)
target_link_libraries(rnnc-runtime-test PRIVATE rnnc_test_support rnnc_drivers rnnc_cuda_headers)
rnnc_precompile(rnnc-runtime-test <random> <gmock/gmock.h>)
target_compile_definitions(rnnc-runtime-test PRIVATE RNNC_TEST_INPUTS="${CMAKE_CURRENT_SOURCE_DIR}/Inputs")
rnnc_add_device_tests(runtime rnnc-runtime-test sm_75 sm_90)

add_executable(rnnc-api-test ${api_tests} model_support.cpp)
target_link_libraries(rnnc-api-test PRIVATE rnnc_test_support rnnc_cuda_headers rnnc::jit)
rnnc_precompile(rnnc-api-test <random> <gmock/gmock.h>)
rnnc_add_device_tests(api rnnc-api-test sm_80)
add_test(NAME api-clusters-gpusim-sm_90
         COMMAND ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/gpusim --arch sm_90 $<TARGET_FILE:rnnc-api-test>
                 --gtest_filter=*CudaSchedule*/cluster)
set_tests_properties(api-clusters-gpusim-sm_90 PROPERTIES ENVIRONMENT RNNC_TEST_NEEDS_GPU=1)
# The simulator takes memory only where it is touched.
add_test(NAME api-large-gpusim
         COMMAND ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/gpusim --memory 12G $<TARGET_FILE:rnnc-api-test>
                 --gtest_filter=CudaExtremes.*)
set_tests_properties(api-large-gpusim PROPERTIES ENVIRONMENT RNNC_TEST_NEEDS_GPU=1)
