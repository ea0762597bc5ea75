set(declarations ${PROJECT_BINARY_DIR}/generated/passes/Passes.h.inc)
rnnc_tablegen(${CMAKE_CURRENT_SOURCE_DIR}/Passes.td ${declarations} -gen-pass-decls)
add_library(rnnc_pass_declarations INTERFACE ${declarations})

add_subdirectory(autodiff)
add_subdirectory(rnn)
add_subdirectory(schedule)
add_subdirectory(lower)
