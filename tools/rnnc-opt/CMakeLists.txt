add_executable(rnnc-opt main.cpp)
target_link_libraries(rnnc-opt PRIVATE rnnc_autodiff rnnc_rnn_passes rnnc_lower_passes MLIROptLib)
