add_library(rnnc_random_compare STATIC compare.cpp)
target_link_libraries(rnnc_random_compare PUBLIC rnnc::runtime)

add_library(rnnc_random STATIC axes.cpp case.cpp coverage.cpp differences.cpp expressions.cpp generator.cpp
                               motifs.cpp placement.cpp)
target_link_libraries(rnnc_random PUBLIC rnnc_random_compare rnnc::jit fmt::fmt)
rnnc_precompile(rnnc_random)

add_executable(rnnc-random-tests compare_test.cpp differences_test.cpp)
target_link_libraries(rnnc-random-tests PRIVATE rnnc_random GTest::gtest_main)
target_compile_options(rnnc-random-tests PRIVATE -O0)
add_test(NAME random-compare COMMAND rnnc-random-tests --gtest_filter=Compare.*)
add_test(NAME random-differences COMMAND rnnc-random-tests --gtest_filter=-Compare.*)

add_executable(rnnc-random main.cpp)
target_link_libraries(rnnc-random PRIVATE rnnc_random)

set(run $<TARGET_FILE:rnnc-random> --count 36 --coverage --verbose)
add_test(NAME random-cpu COMMAND ${run} --device cpu)
add_test(NAME random-cpu-grad COMMAND ${run} --device cpu --grad)
add_test(NAME random-gpusim COMMAND gpusim ${run} --device cuda)
# NVRTC takes seconds for each of these, so there is one for each kind of shape.
add_test(NAME random-gpusim-grad
         COMMAND gpusim --arch sm_90 --seed 1 $<TARGET_FILE:rnnc-random> --count 12 --verbose --device cuda --grad)

set(run $<TARGET_FILE:rnnc-random> --axes --verbose)
add_test(NAME random-axes-cpu COMMAND ${run} --count 72 --coverage --device cpu)
add_test(NAME random-axes-cpu-grad COMMAND ${run} --count 24 --device cpu --grad)
add_test(NAME random-axes-differences COMMAND ${run} --count 24 --differences)
add_test(NAME random-axes-gpusim COMMAND gpusim ${run} --count 12 --device cuda)
add_test(NAME random-axes-gpusim-grad COMMAND gpusim --arch sm_90 --seed 1 ${run} --seed 1 --count 5 --device cuda --grad)
