add_subdirectory(rnnc)
add_subdirectory(rnnc-opt)
add_subdirectory(tidy-scope)
