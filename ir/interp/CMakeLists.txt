rnnc_add_compiler_library(rnnc_interp SOURCES interpreter.cpp rounding.cpp LINK rnnc_rnn)
