add_subdirectory(rnnc)
add_subdirectory(rnnc-opt)
