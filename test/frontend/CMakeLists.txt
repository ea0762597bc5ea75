add_executable(rnnc-frontend-tests emit_test.cpp errors_test.cpp interpreter_test.cpp sizes_test.cpp
                                   source_forms_test.cpp)
target_link_libraries(rnnc-frontend-tests PRIVATE rnnc_frontend rnnc_interp MLIRParser GTest::gtest_main)
set_source_files_properties(errors_test.cpp PROPERTIES COMPILE_DEFINITIONS
                            RNNC_ERRORS_DIR="${CMAKE_CURRENT_SOURCE_DIR}/errors")
# The precompiled header is position-independent code for a library, and a user of it must match.
set_target_properties(rnnc-frontend-tests PROPERTIES POSITION_INDEPENDENT_CODE OFF)
target_compile_options(rnnc-frontend-tests PRIVATE -fPIC)
target_precompile_headers(rnnc-frontend-tests REUSE_FROM rnnc_pch)
add_test(NAME frontend COMMAND rnnc-frontend-tests)
