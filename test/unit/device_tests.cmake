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
