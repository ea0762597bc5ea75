rnnc_add_compiler_library(
  rnnc_frontend
  SOURCES along.cpp arithmetic.cpp builtins.cpp call.cpp diagnostic.cpp einsum.cpp emit.cpp expression_parser.cpp
          foreign_functions.cpp fourier.cpp frontend.cpp index_functions.cpp instance.cpp layer_call.cpp lexer.cpp
          library.cpp lone_layer.cpp measure.cpp operand.cpp parser.cpp polynomial.cpp resolve.cpp shape_functions.cpp
          size_solver.cpp source.cpp subscripts.cpp tensors.cpp tokens.cpp value_writer.cpp window_functions.cpp
  LINK rnnc_rnn)
add_subdirectory(onnx)
