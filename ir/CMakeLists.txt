rnnc_generate_dialect(rnn dialect enums attrs types ops)
rnnc_add_compiler_library(rnnc_rnn
  SOURCES rnn/contraction.cpp rnn/dependences.cpp rnn/float_math.cpp rnn/functions.cpp rnn/join.cpp rnn/rnn.cpp rnn/verify.cpp LINK rnnc_support)
add_dependencies(rnnc_rnn rnnc_rnn_generated)

add_subdirectory(kernel)
add_subdirectory(interp)
