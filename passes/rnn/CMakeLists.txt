rnnc_add_compiler_library(rnnc_rnn_passes
  SOURCES along.cpp batch_time.cpp delay_line.cpp find_delays.cpp form_products.cpp form_scans.cpp
          groups.cpp merge_products.cpp movement.cpp nest_scans.cpp regroup_sums.cpp scans.cpp split_products.cpp
          simplify_moves.cpp tabulate_products.cpp time_slices.cpp wide_values.cpp
          chunks/choice.cpp chunks/chunk_form.cpp chunks/chunk_scans.cpp chunks/linear_ops.cpp chunks/linear_step.cpp
          chunks/affine_step.cpp chunks/chunk_work.cpp chunks/lifting.cpp chunks/prefix_form.cpp chunks/tensors.cpp
  LINK rnnc_pass_declarations rnnc_rnn)
