rnnc_add_compiler_library(
  rnnc_frontend
  SOURCES arithmetic.cpp builtins.cpp diagnostic.cpp emit.cpp expression_parser.cpp
          foreign_functions.cpp frontend.cpp instance.cpp lexer.cpp library.cpp measure.cpp operand.cpp parser.cpp
          polynomial.cpp resolve.cpp size_solver.cpp source.cpp
  LINK rnnc_rnn)
add_subdirectory(onnx)
