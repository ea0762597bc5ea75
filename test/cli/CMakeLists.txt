include(../unit/device_tests.cmake)

add_executable(rnnc-cli-test cli_test.cpp)
add_dependencies(rnnc-cli-test rnnc)
target_link_libraries(rnnc-cli-test PRIVATE rnnc_test_support nlohmann_json::nlohmann_json)
target_compile_definitions(rnnc-cli-test PRIVATE RNNC_PROGRAM="$<TARGET_FILE:rnnc>"
                           RNNC_EXAMPLES="${PROJECT_SOURCE_DIR}/examples")
rnnc_add_device_tests(cli rnnc-cli-test sm_90)
