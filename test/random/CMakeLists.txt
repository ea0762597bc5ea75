add_library(rnnc_random_compare STATIC compare.cpp)
target_link_libraries(rnnc_random_compare PUBLIC rnnc::runtime)

add_executable(rnnc-random-tests compare_test.cpp)
target_link_libraries(rnnc-random-tests PRIVATE rnnc_random_compare GTest::gtest_main)
add_test(NAME random-compare COMMAND rnnc-random-tests)

add_executable(rnnc-random case.cpp coverage.cpp expressions.cpp generator.cpp main.cpp)
target_link_libraries(rnnc-random PRIVATE rnnc_random_compare rnnc::jit fmt::fmt)

add_test(NAME random-cpu COMMAND rnnc-random --device cpu --count 36 --coverage --verbose)
add_test(NAME random-gpusim COMMAND gpusim $<TARGET_FILE:rnnc-random> --device cuda --count 36 --coverage --verbose)
