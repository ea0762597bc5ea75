add_executable(rnnc-layout-test layout_map_test.cpp)
target_link_libraries(rnnc-layout-test PRIVATE rnnc_lower_passes GTest::gtest_main)
add_test(NAME layout-map COMMAND rnnc-layout-test)
