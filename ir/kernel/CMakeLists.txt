rnnc_generate_dialect(kernel dialect enums attrs types ops)
rnnc_add_compiler_library(rnnc_kernel SOURCES kernel.cpp verify.cpp LINK rnnc_rnn)
add_dependencies(rnnc_kernel rnnc_kernel_generated)
