rnnc_add_compiler_library(rnnc_interp SOURCES interpreter.cpp scalar.cpp LINK rnnc_rnn)
