rnnc_add_compiler_library(rnnc_autodiff
  SOURCES activity.cpp adjoints.cpp autodiff.cpp checkpoints.cpp saved_values.cpp
  LINK rnnc_pass_declarations rnnc_rnn)
